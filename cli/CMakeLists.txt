# The tests and benchmarks run ops by name and measure errors just as `verify` does.
file(GLOB cases CONFIGURE_DEPENDS verify/*.cpp)
add_library(vistape_cases STATIC ${cases})
target_link_libraries(vistape_cases PUBLIC vistape)
target_include_directories(vistape_cases PUBLIC .)
vistape_use_headers(vistape_cases json)

file(GLOB_RECURSE commands CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM commands ${cases})
add_executable(vistape_cli ${commands})
set_target_properties(vistape_cli PROPERTIES OUTPUT_NAME vistape)
target_compile_definitions(vistape_cli PRIVATE VISTAPE_VERSION="${PROJECT_VERSION}" VISTAPE_CODECS="${vistape_codecs}")
target_link_libraries(vistape_cli PRIVATE vistape_cases vistape::ranks)
vistape_use_headers(vistape_cli cli11 json)

foreach(target vistape_cases vistape_cli)
  vistape_check_source(${target})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${VISTAPE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  # The library does the work, so more optimisation would only slow the build.
  target_compile_options(${target} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-Og>)
endforeach()
