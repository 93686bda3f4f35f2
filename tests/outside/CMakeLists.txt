# A user's project, which .ci/package builds against the installed package and against a git URL.
cmake_minimum_required(VERSION 3.25)
project(outside CXX)

if(VISTAPE_URL)
  include(FetchContent)
  FetchContent_Declare(vistape GIT_REPOSITORY ${VISTAPE_URL} GIT_TAG ${VISTAPE_TAG})
  FetchContent_MakeAvailable(vistape)
else()
  find_package(vistape 0.1 REQUIRED)
endif()

add_executable(my_op)
vistape_add_ops(my_op ../../examples/train_op.cu)
target_link_libraries(my_op PRIVATE vistape::vistape)

add_executable(no_ops ../../examples/tape.cpp)
target_link_libraries(no_ops PRIVATE vistape::vistape)

get_target_property(flags vistape::vistape INTERFACE_COMPILE_OPTIONS)
if(flags OR CMAKE_BUILD_TYPE OR TARGET vistape_tests OR NOT EXISTS ${VISTAPE_PRETRAINED_DIR}/flownet-toy.safetensors)
  message(FATAL_ERROR "vistape leaks flags, a build type or its tests, or its weights are missing")
endif()
