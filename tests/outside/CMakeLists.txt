# A user's project, which .ci/package builds against the installed package and against a git URL.
cmake_minimum_required(VERSION 3.25)
project(outside CXX)

if(VISTAPE_URL)
  include(FetchContent)
  FetchContent_Declare(vistape GIT_REPOSITORY ${VISTAPE_URL} GIT_TAG ${VISTAPE_TAG})
  FetchContent_MakeAvailable(vistape)
elseif(CORE_ALONE)
  find_package(vistape 0.1 REQUIRED)
else()
  find_package(vistape 0.1 REQUIRED COMPONENTS ranks)
endif()

add_executable(no_ops ../../examples/tape.cpp)
target_link_libraries(no_ops PRIVATE vistape::core)

add_executable(my_op)
vistape_add_ops(my_op ../../examples/pointwise_op.cu)
target_link_libraries(my_op PRIVATE vistape::core)
set(programs no_ops my_op)

if(NOT CORE_ALONE)
  add_executable(my_model)
  vistape_add_ops(my_model ../../examples/train_op.cu)
  target_link_libraries(my_model PRIVATE vistape::vistape)

  add_executable(several ../../examples/several_gpus.cpp)
  target_link_libraries(several PRIVATE vistape::ranks)
  list(APPEND programs my_model several)
endif()

enable_testing()
foreach(program IN LISTS programs)
  add_test(NAME ${program} COMMAND ${program} 1)
endforeach()

get_target_property(flags vistape::core INTERFACE_COMPILE_OPTIONS)
if(flags OR NOT CMAKE_BUILD_TYPE MATCHES "^(None)?$" OR TARGET vistape_tests OR NOT EXISTS ${VISTAPE_PRETRAINED_DIR}/flownet-toy.safetensors)
  message(FATAL_ERROR "vistape leaks flags, a build type or its tests, or its weights are missing")
endif()
