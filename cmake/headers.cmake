# The header-only libraries. Each is looked for in VISTAPE_HEADERS_DIR, then among the system's
# packages, and is otherwise downloaded into the build folder and checked against its hash.
include(FetchContent)
set(VISTAPE_HEADERS_DIR "" CACHE PATH "A folder with local copies of the header libraries")

function(vistape_find_headers name header inner url hash)
  set(variable VISTAPE_${name}_INCLUDE_DIR)
  find_path(${variable} ${header} HINTS ${VISTAPE_HEADERS_DIR} PATH_SUFFIXES ${name} ${name}/${inner})
  if(NOT ${variable})
    message(STATUS "vistape: ${header} is not installed; downloading ${url}")
    FetchContent_Declare(vistape_${name} URL ${url} URL_HASH SHA256=${hash} SOURCE_SUBDIR headers_only)
    FetchContent_MakeAvailable(vistape_${name})
    set(${variable} ${vistape_${name}_SOURCE_DIR}/${inner} CACHE PATH "Where ${header} is" FORCE)
  endif()
endfunction()

# vistape_use_headers(target stb|json|cli11|doctest...)
function(vistape_use_headers target)
  set(stb stb_image.h .
    https://github.com/nothings/stb/archive/013ac3beddff3dbffafd5177e7972067cd2b5083.zip
    b7f476902bbef1b30f8ecc2d9d95c459c32302c8b559d09b589b5955463b7af8)
  set(json nlohmann/json.hpp include
    https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
    d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d)
  set(cli11 CLI/CLI.hpp include
    https://github.com/CLIUtils/CLI11/archive/v2.1.2.tar.gz
    26291377e892ba0e5b4972cdfd4a2ab3bf53af8dac1f4ea8fe0d1376b625c8cb)
  set(doctest doctest/doctest.h .
    https://github.com/doctest/doctest/archive/refs/tags/v2.4.11.tar.gz
    632ed2c05a7f53fa961381497bf8069093f0d6628c5f26286161fbd32a560186)
  foreach(name IN LISTS ARGN)
    vistape_find_headers(${name} ${${name}})
    target_include_directories(${target} SYSTEM PRIVATE ${VISTAPE_${name}_INCLUDE_DIR})
  endforeach()
endfunction()
