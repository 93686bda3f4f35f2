# vistape_add_ops(target file...)
#
# Adds files that launch functors to a target. They are compiled by nvcc if vistape was built with
# CUDA, and as C++ otherwise, whatever their extension. A macro, since CMake enables a language only
# outside functions.
macro(vistape_add_ops target)
  target_sources(${target} PRIVATE ${ARGN})
  if(VISTAPE_WITH_CUDA)
    if(NOT CMAKE_CUDA_COMPILER_LOADED)
      enable_language(CUDA)
    endif()
    set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target} PROPERTIES LANGUAGE CUDA)
    set_target_properties(${target} PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
    # CMake 3.25 cannot ask nvcc for C++20 itself.
    target_compile_options(${target} PRIVATE
      "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--Werror=cross-execution-space-call>")
  else()
    set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target} PROPERTIES LANGUAGE CXX)
  endif()
endmacro()
