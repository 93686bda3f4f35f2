# One CTest test for each file, whose name is its doctest suite. gpu_* suites skip without a GPU.
file(GLOB suites CONFIGURE_DEPENDS *_test.cpp *_test.cu)
set(with_functors ${suites})
list(FILTER with_functors INCLUDE REGEX "\\.cu$")
set(plain ${suites})
list(FILTER plain EXCLUDE REGEX "\\.cu$")

add_executable(vistape_tests main.cpp support.cpp trial.cpp ${plain})
vistape_add_ops(vistape_tests ${with_functors})
target_link_libraries(vistape_tests PRIVATE vistape_cases)
vistape_use_headers(vistape_tests doctest json)
# The tests only call the library, so optimising them would just slow the build.
target_compile_options(vistape_tests PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
target_compile_definitions(vistape_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
add_dependencies(vistape_tests vistape_cli)

foreach(file IN LISTS suites)
  cmake_path(GET file STEM suite)
  string(REGEX REPLACE "_test$" "" suite ${suite})
  add_test(NAME ${suite} COMMAND vistape_tests --test-suite=${suite} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${suite} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

foreach(example flow stereo swin)
  add_test(NAME example_${example} COMMAND example_${example} 2)
endforeach()
add_test(NAME example_custom_op COMMAND example_custom_op)
