# What `cpack` makes of an installation: a .tar.gz, and a .deb for the system that built it.

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_VENDOR funcol)
set(CPACK_PACKAGE_CONTACT "The funcol project" CACHE STRING "The maintainer that a .deb names")
set(CPACK_PACKAGE_FILE_NAME funcol-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "Headers, libraries and the funcol command.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)

# What building against it needs. What running it needs is found from the binaries.
set(needed libabsl-dev)
set(recommended "")
if(FUNCOL_HAS_NET)
  # It is loaded at run time, so the binaries do not show it.
  list(APPEND recommended "libfabric1 (>= 1.17)")
endif()
if(BUILD_SHARED_LIBS)
  # This also has the package refresh the loader's cache.
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
else()
  list(APPEND needed libspdlog-dev libssl-dev)
  if(TARGET funcol_matmul)
    list(APPEND recommended libdnnl-dev libopenblas-dev)
  endif()
endif()
list(JOIN needed ", " CPACK_DEBIAN_PACKAGE_DEPENDS)
list(JOIN recommended ", " CPACK_DEBIAN_PACKAGE_RECOMMENDS)

include(CPack)
