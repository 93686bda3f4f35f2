# The optional image libraries. The installed package looks for them by this file too.
find_package(JPEG QUIET)
find_package(TIFF 4.5 QUIET)
if(NOT CMAKE_DISABLE_FIND_PACKAGE_WebP AND NOT TARGET vistape::webp)
  find_library(WEBP_LIBRARY webp)
  find_path(WEBP_INCLUDE_DIR webp/decode.h)
  if(WEBP_LIBRARY AND WEBP_INCLUDE_DIR)
    add_library(vistape::webp UNKNOWN IMPORTED)
    set_target_properties(vistape::webp PROPERTIES
      IMPORTED_LOCATION ${WEBP_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${WEBP_INCLUDE_DIR})
  endif()
endif()
