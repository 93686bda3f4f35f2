# Compiler flags for our own targets. None of them reaches a user's.

if(VISTAPE_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  if(VISTAPE_SANITIZE STREQUAL "THREAD")
    set(sanitizers -fsanitize=thread)
  endif()
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitizers};-O1;-g1;-D_GLIBCXX_ASSERTIONS>")
  add_link_options(${sanitizers})
endif()

if(VISTAPE_FUZZ)
  add_compile_options(-fsanitize=address,fuzzer-no-link -g1)
  add_link_options(-fsanitize=address)
endif()

function(vistape_check_source target)
  set(warnings -Wall -Wextra)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # It takes the sources of a group for headers.
    list(APPEND warnings -Wno-subobject-linkage)
  endif()
  if(VISTAPE_WERROR)
    list(APPEND warnings -Werror)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
  endif()
  list(JOIN warnings , joined)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>" "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${joined}>")
endfunction()

# Lets the CPU's loops over these files' functors vectorise: sums may be reordered. Unlike
# -ffast-math, this keeps NaN and infinity.
function(vistape_vectorise)
  set(flags -fno-math-errno -fno-trapping-math -fno-signed-zeros -fassociative-math)
  if(VISTAPE_WITH_CUDA)
    list(TRANSFORM flags PREPEND -Xcompiler=)
  endif()
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS ${flags})
endfunction()
