# One CTest test for each file, whose name is its doctest suite. gpu_* suites skip without a GPU.
file(GLOB suites CONFIGURE_DEPENDS *_test.cpp *_test.cu)
set(with_functors ${suites})
list(FILTER with_functors INCLUDE REGEX "\\.cu$")
set(plain ${suites})
list(FILTER plain EXCLUDE REGEX "\\.cu$")
file(GLOB parity CONFIGURE_DEPENDS parity/*.cpp)

add_executable(vistape_tests main.cpp dense_ops.cpp parsers.cpp shell.cpp support.cpp trial.cpp ${plain}
  ${parity})
vistape_add_ops(vistape_tests ${with_functors})
target_link_libraries(vistape_tests PRIVATE vistape_cases)
vistape_use_library(vistape_tests ZLIB::ZLIB zlib)
vistape_use_headers(vistape_tests doctest json)
# The tests only call the library, so optimising them would just slow the build.
target_compile_options(vistape_tests PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
target_compile_definitions(vistape_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_precompile_headers(vistape_tests PRIVATE $<$<COMPILE_LANGUAGE:CXX>:${CMAKE_CURRENT_SOURCE_DIR}/support.h>)
set_source_files_properties(main.cpp parsers.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(vistape_tests PROPERTIES UNITY_BUILD ${VISTAPE_UNITY} UNITY_BUILD_BATCH_SIZE 12)
add_dependencies(vistape_tests vistape_cli)

if(VISTAPE_WITH_CUDA)
  add_library(vistape_only_sm75 OBJECT)
  vistape_add_ops(vistape_only_sm75 only_sm75.cu)
  set_target_properties(vistape_only_sm75 PROPERTIES CUDA_ARCHITECTURES 75-real)
  target_link_libraries(vistape_only_sm75 PRIVATE vistape_cases)
  vistape_use_headers(vistape_only_sm75 doctest)
  target_link_libraries(vistape_tests PRIVATE vistape_only_sm75)
endif()

foreach(file IN LISTS suites)
  cmake_path(GET file STEM suite)
  string(REGEX REPLACE "_test$" "" suite ${suite})
  add_test(NAME ${suite} COMMAND vistape_tests --test-suite=${suite} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${suite} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

# It reads the card's free memory.
set_tests_properties(gpu_large PROPERTIES RUN_SERIAL ON)

# As system headers, like those of an installed package, in which compilers keep quiet.
set(wrong -std=c++20 -isystem ${PROJECT_BINARY_DIR}/include/core ${CMAKE_CURRENT_SOURCE_DIR}/wrong_functors.cpp)
add_test(NAME wrong_calls COMMAND ${CMAKE_CXX_COMPILER} -fsyntax-only -DMISTAKES=1 ${wrong})
set_tests_properties(wrong_calls PROPERTIES
  PASS_REGULAR_EXPRESSION "a parameter for each tensor.*cannot run a lambda"
  FAIL_REGULAR_EXPRESSION "error:.*error:.*error:")
add_test(NAME wrong_bodies COMMAND ${CMAKE_CXX_COMPILER} -fsyntax-only -DMISTAKES=2 ${wrong})
set_tests_properties(wrong_bodies PROPERTIES
  PASS_REGULAR_EXPRESSION "error:[^\n]*tanh.*error:[^\n]*auto" FAIL_REGULAR_EXPRESSION "pointwise needs")
add_test(NAME wrong_rules COMMAND ${CMAKE_CXX_COMPILER} -fsyntax-only -DMISTAKES=4 ${wrong})
set_tests_properties(wrong_rules PROPERTIES
  PASS_REGULAR_EXPRESSION "an auto for each.*cannot run a lambda.*must return its cells.*use linear_at.*wrap each"
  FAIL_REGULAR_EXPRESSION "error:.*error:.*error:.*error:.*error:.*error:")
if(VISTAPE_WITH_CUDA)
  add_test(NAME wrong_devices COMMAND sh -c [[
    errors=$("$@" 2>&1 | grep 'error: calling a __host__ function')
    for name in Pointwise Map Launch Grid Scatter Taps Optimizer; do echo "$errors" | grep -q For$name || exit 1; done
  ]] sh ${CMAKE_CUDA_COMPILER} -x cu -ptx -DMISTAKES=3 ${wrong})
endif()

# The shared memory of RTX cards, and of a T4.
foreach(kib 99 64)
  add_test(NAME gpu_parity_${kib}_kib COMMAND vistape_tests --test-suite=gpu_parity WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(gpu_parity_${kib}_kib PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT VISTAPE_SHARED_KIB=${kib})
endforeach()

if(VISTAPE_FUZZ)
  foreach(parser netpbm flo npy idx safetensors list calibration exif png jpeg bmp tiff webp frames)
    add_executable(fuzz_${parser} fuzz.cpp parsers.cpp)
    target_compile_definitions(fuzz_${parser} PRIVATE VISTAPE_PARSER="${parser}")
    target_link_libraries(fuzz_${parser} PRIVATE vistape::data)
    target_link_options(fuzz_${parser} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()
