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

funcol_add_kernel_image(funcol_kernel_image kernels.cu)
target_sources(funcol PRIVATE $<TARGET_OBJECTS:funcol_kernel_image>)
