# Other projects' code. What is missing is an error only when a target that needs it is built, so
# that the core builds without any of it.
include(ExternalProject)
set(VISTAPE_HEADERS_DIR "" CACHE PATH "A folder with local copies of the header libraries")

function(vistape_use_library target library description)
  if(TARGET ${library})
    target_link_libraries(${target} PRIVATE ${library})
    return()
  endif()
  string(MAKE_C_IDENTIFIER ${target}_lacks_${library} complaint)
  add_custom_target(${complaint} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E echo "${target} needs ${description}. Install it, and configure again."
    COMMAND ${CMAKE_COMMAND} -E false)
  add_dependencies(${target} ${complaint})
endfunction()

# Links an image library if it was found, and adds it to what `vistape info` lists.
function(vistape_use_codec name library)
  string(TOLOWER lib${name} shown)
  if(TARGET ${library})
    target_link_libraries(vistape_data PRIVATE ${library})
    target_compile_definitions(vistape_data PRIVATE VISTAPE_WITH_${name})
  else()
    message(STATUS "vistape: building without ${shown}; Debian's package is ${shown}-dev")
    set(shown "no ${shown}")
  endif()
  set(vistape_codecs "${vistape_codecs}, ${shown}" PARENT_SCOPE)
endfunction()

# A header library is looked for in VISTAPE_HEADERS_DIR, then among the system's packages, and is
# otherwise downloaded into the build folder and checked against its hash.
function(vistape_find_headers target name header inner url hash)
  find_path(VISTAPE_${name}_INCLUDE_DIR ${header} HINTS ${VISTAPE_HEADERS_DIR} PATH_SUFFIXES ${name} ${name}/${inner})
  set(folder ${VISTAPE_${name}_INCLUDE_DIR})
  if(NOT folder)
    set(download ${PROJECT_BINARY_DIR}/downloads/${name})
    if(NOT TARGET vistape_download_${name})
      ExternalProject_Add(vistape_download_${name} URL ${url} URL_HASH SHA256=${hash} SOURCE_DIR ${download}
        CONFIGURE_COMMAND "" BUILD_COMMAND "" INSTALL_COMMAND "" EXCLUDE_FROM_ALL ON)
    endif()
    add_dependencies(${target} vistape_download_${name})
    set(folder ${download}/${inner})
  endif()
  target_include_directories(${target} SYSTEM PRIVATE ${folder})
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
    vistape_find_headers(${target} ${name} ${${name}})
  endforeach()
endfunction()
