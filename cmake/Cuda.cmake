# Sets FUNCOL_HAS_NCCL and, if it is true, defines the target funcol_cuda_headers.

set(FUNCOL_NCCL AUTO CACHE STRING "Build the NCCL backend: ON, OFF, or AUTO if it can be built")
set(FUNCOL_CUDA_ARCHITECTURES "75;80;90;100" CACHE STRING
    "GPUs to compile kernels for, oldest first; any other compiles the first's PTX when it starts")

# Compiles the kernels in `source` into an array called `name`, in an object library of that name.
# Tests read the .ptx and .fatbin files that this leaves.
function(funcol_add_kernel_image name source)
  # The kernels use nothing that the oldest GPU lacks, so its PTX serves all, and is made only once.
  list(GET FUNCOL_CUDA_ARCHITECTURES 0 oldest)
  string(REPLACE -virtual "" oldest ${oldest})
  set(codes compute_${oldest})
  foreach(architecture IN LISTS FUNCOL_CUDA_ARCHITECTURES)
    if(NOT architecture MATCHES "-virtual$")
      string(APPEND codes ,sm_${architecture})
    endif()
  endforeach()

  # No fused multiply-add and no flushing of subnormals, so that kernels give the host's bits.
  set(nvcc ${CUDAToolkit_NVCC_EXECUTABLE} -O3 -fmad=false -ftz=false -arch=compute_${oldest})
  set(includes ${PROJECT_SOURCE_DIR}/process_group)
  cmake_path(GET source STEM stem)
  set(out ${CMAKE_CURRENT_BINARY_DIR}/${stem})
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernel_image.cc.in kernel_image.cc @ONLY)
  add_custom_command(
    OUTPUT ${out}.fatbin ${out}.ptx kernel_image.inc
    COMMAND ${nvcc} -std=c++20 --expt-relaxed-constexpr -I${CMAKE_CURRENT_SOURCE_DIR} -I${includes}
            -I${includes}/include -MD -MF ${out}.d -MT ${out}.fatbin -ptx
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${out}.ptx
    COMMAND ${nvcc} --threads 0 -code=${codes} -Xfatbin=-compress-all -fatbin ${out}.ptx -o ${out}.fatbin
    COMMAND ${CUDAToolkit_BIN_DIR}/bin2c --const --type longlong --name ${name} ${out}.fatbin >
            kernel_image.inc
    DEPENDS ${source}
    DEPFILE ${out}.d
    COMMENT "Compiling the GPU kernels of ${source}")
  add_library(${name} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/kernel_image.cc kernel_image.inc)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
endfunction()

set(FUNCOL_HAS_NCCL FALSE)
if(NOT FUNCOL_NCCL)
  message(NOTICE "funcol: building without the NCCL backend, as FUNCOL_NCCL asks")
  return()
endif()

find_package(CUDAToolkit QUIET)
set(nvcc_found "")
if(CUDAToolkit_FOUND)
  set(nvcc_found "${CUDAToolkit_NVCC_EXECUTABLE}")
  find_path(FUNCOL_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
funcol_version_problem(missing CUDA "${nvcc_found}" "${CUDAToolkit_VERSION}")
if(missing)
  string(APPEND missing ". Name a CUDA toolkit with -DCUDAToolkit_ROOT in a new build folder.")
elseif(NOT FUNCOL_NCCL_INCLUDE_DIR)
  set(missing "nccl.h was not found (set FUNCOL_NCCL_INCLUDE_DIR)")
else()
  set(FUNCOL_HAS_NCCL TRUE)
  add_library(funcol_cuda_headers INTERFACE IMPORTED)
  target_include_directories(funcol_cuda_headers INTERFACE ${CUDAToolkit_INCLUDE_DIRS}
                                                           ${FUNCOL_NCCL_INCLUDE_DIR})
  return()
endif()

funcol_leave_out(FUNCOL_NCCL "the NCCL backend" "${missing}")
