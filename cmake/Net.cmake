# Sets FUNCOL_HAS_NET. The build needs only libfabric's headers, since a job loads the library when
# it first crosses hosts.

set(FUNCOL_NET AUTO CACHE STRING "Build the backend net: ON, OFF, or AUTO if it can be built")

set(FUNCOL_HAS_NET FALSE)
if(NOT FUNCOL_NET)
  message(NOTICE "funcol: building without the backend net, as FUNCOL_NET asks")
  return()
endif()

find_path(FUNCOL_LIBFABRIC_INCLUDE_DIR rdma/fabric.h DOC "The folder that holds libfabric's rdma/")
if(FUNCOL_LIBFABRIC_INCLUDE_DIR)
  set(FUNCOL_HAS_NET TRUE)
elseif(FUNCOL_NET STREQUAL "AUTO")
  message(NOTICE "funcol: building without the backend net, so for one host only, since libfabric's headers were not found")
else()
  message(FATAL_ERROR "funcol: cannot build the backend net, since libfabric's headers were not found "
                      "(install libfabric-dev, or set FUNCOL_LIBFABRIC_INCLUDE_DIR)")
endif()
