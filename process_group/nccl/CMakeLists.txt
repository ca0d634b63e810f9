# Adds the NCCL backend to funcol_process_group_layer, or else what reports its absence. Only the
# toolkit's headers and compiler are used: the driver and NCCL are loaded at run time.
if(NOT FUNCOL_HAS_NCCL)
  return()
endif()

target_sources(funcol_process_group_layer PRIVATE libraries.cc)
target_link_libraries(funcol_process_group_layer PRIVATE funcol_cuda_headers)
