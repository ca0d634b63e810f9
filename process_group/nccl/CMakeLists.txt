# The NCCL backend, or else what reports its absence. Only the toolkit's headers and compiler are
# used: the driver and NCCL are loaded at run time.
if(NOT FUNCOL_HAS_NCCL)
  funcol_add_layer(nccl USES runtime SOURCES absent.cc)
  return()
endif()

funcol_add_layer(
  nccl
  USES runtime
  SOURCES comm_cache.cc
          comm_cache_run.cc
          composer.cc
          composer_reductions.cc
          copy_stream.cc
          device_cache.cc
          dispatcher.cc
          dispatcher_enqueue.cc
          dispatcher_plan.cc
          gpu.cc
          gpu_memory.cc
          gpu_task.cc
          host_barrier.cc
          host_part.cc
          kernels.cc
          libraries.cc
          process_exit.cc
          queue.cc
          teardown.cc
          watchdog.cc
          watchdog_deadlines.cc)
target_link_libraries(funcol_nccl_layer PRIVATE funcol_cuda_headers)

# The kernels use nothing that the oldest GPU lacks, so its PTX serves all, and is made only once.
list(GET FUNCOL_CUDA_ARCHITECTURES 0 oldest)
string(REPLACE -virtual "" oldest ${oldest})
set(codes compute_${oldest})
foreach(architecture IN LISTS FUNCOL_CUDA_ARCHITECTURES)
  if(NOT architecture MATCHES "-virtual$")
    string(APPEND codes ,sm_${architecture})
  endif()
endforeach()

# No fused multiply-add and no flushing of subnormals, so that a fold gives the host's bits.
set(nvcc ${CUDAToolkit_NVCC_EXECUTABLE} -O3 -fmad=false -ftz=false -arch=compute_${oldest})
# Tests read both files.
set(ptx ${CMAKE_CURRENT_BINARY_DIR}/kernels.ptx)
set(image ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
add_custom_command(
  OUTPUT ${image} ${ptx} kernel_image.cc
  COMMAND ${nvcc} -std=c++20 --expt-relaxed-constexpr -I${CMAKE_CURRENT_SOURCE_DIR}/..
          -I${CMAKE_CURRENT_SOURCE_DIR}/../include -MD -MF ${image}.d -MT ${image} -ptx
          ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu -o ${ptx}
  COMMAND ${nvcc} --threads 0 -code=${codes} -Xfatbin=-compress-all -fatbin ${ptx} -o ${image}
  COMMAND ${CUDAToolkit_BIN_DIR}/bin2c --const --type longlong --name funcol_kernel_image ${image} >
          kernel_image.inc
  COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/kernel_image.cc.in kernel_image.cc
  DEPENDS kernels.cu kernel_image.cc.in
  DEPFILE ${image}.d
  COMMENT "Compiling the GPU kernels")
add_library(funcol_kernel_image OBJECT ${CMAKE_CURRENT_BINARY_DIR}/kernel_image.cc)
set_target_properties(funcol_kernel_image PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
target_sources(funcol PRIVATE $<TARGET_OBJECTS:funcol_kernel_image>)
