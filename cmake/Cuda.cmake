# Sets FUNCOL_HAS_NCCL and, if it is true, defines the target funcol_cuda_headers.

set(FUNCOL_NCCL AUTO CACHE STRING "Build the NCCL backend: ON, OFF, or AUTO if it can be built")
set(FUNCOL_CUDA_ARCHITECTURES "75;80;90;100" CACHE STRING
    "GPUs to compile kernels for, oldest first; any other compiles the first's PTX when it starts")

set(FUNCOL_HAS_NCCL FALSE)
if(NOT FUNCOL_NCCL)
  message(NOTICE "funcol: building without the NCCL backend, as FUNCOL_NCCL asks")
  return()
endif()

find_package(CUDAToolkit 12.3 QUIET)
if(CUDAToolkit_FOUND)
  find_path(FUNCOL_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  set(missing "no CUDA toolkit of 12.3 or later was found (set CUDAToolkit_ROOT)")
elseif(NOT FUNCOL_NCCL_INCLUDE_DIR)
  set(missing "nccl.h was not found (set FUNCOL_NCCL_INCLUDE_DIR)")
else()
  set(FUNCOL_HAS_NCCL TRUE)
  add_library(funcol_cuda_headers INTERFACE IMPORTED)
  target_include_directories(funcol_cuda_headers INTERFACE ${CUDAToolkit_INCLUDE_DIRS}
                                                           ${FUNCOL_NCCL_INCLUDE_DIR})
  return()
endif()

if(FUNCOL_NCCL STREQUAL "AUTO")
  message(NOTICE "funcol: building without the NCCL backend, since ${missing}")
else()
  message(FATAL_ERROR "funcol: cannot build the NCCL backend, since ${missing}")
endif()
