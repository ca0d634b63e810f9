# Sets FUNCOL_HAS_NET. The build needs only libfabric's headers, since a job loads the library when
# it first crosses hosts. FUNCOL_LIBFABRIC_LIBRARY is its path, if it lies outside the system's folders.

set(FUNCOL_NET AUTO CACHE STRING "Build the backend net: ON, OFF, or AUTO if it can be built")

set(FUNCOL_HAS_NET FALSE)
if(NOT FUNCOL_NET)
  message(NOTICE "funcol: building without the backend net, as FUNCOL_NET asks")
  return()
endif()

find_path(FUNCOL_LIBFABRIC_INCLUDE_DIR rdma/fabric.h DOC "The folder that holds libfabric's rdma/")
funcol_header_version(libfabric_version ${FUNCOL_LIBFABRIC_INCLUDE_DIR}/rdma/fabric.h FI_MAJOR_VERSION
                      FI_MINOR_VERSION)
funcol_version_problem(problem libfabric "${FUNCOL_LIBFABRIC_INCLUDE_DIR}" "${libfabric_version}")
set(libfabric_prefix ${FUNCOL_LIBFABRIC_INCLUDE_DIR}/..)
# Where the system's library is too old, tools/dev installs conda-forge's, which the old headers fit.
set(users_prefix $ENV{HOME}/.local/share/funcol/libfabric)
if(problem AND EXISTS ${users_prefix}/lib/libfabric.so.1)
  set(libfabric_prefix ${users_prefix})
  funcol_version_problem(problem libfabric-dev "${FUNCOL_LIBFABRIC_INCLUDE_DIR}" "${libfabric_version}")
endif()
if(problem)
  funcol_leave_out(
    FUNCOL_NET "the backend net, which jobs on several hosts need"
    "${problem}. Install libfabric-dev. If that is too old, run tools/dev with micromamba, mamba or conda \
on PATH, or name the headers of another libfabric with -DFUNCOL_LIBFABRIC_INCLUDE_DIR.")
  return()
endif()

set(FUNCOL_HAS_NET TRUE)
set(FUNCOL_LIBFABRIC_LIBRARY "")
foreach(folder lib64 lib)
  cmake_path(SET library NORMALIZE ${libfabric_prefix}/${folder}/libfabric.so.1)
  if(EXISTS ${library} AND NOT library MATCHES "^/usr/lib")
    set(FUNCOL_LIBFABRIC_LIBRARY ${library})
  endif()
endforeach()
