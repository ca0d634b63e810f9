# Each folder is a layer, which may include only the layers that it USES, directly or not. A layer can
# use only layers that come before it here.
foreach(layer base kernels memory store bootstrap transport diagnostics runtime shm net nccl)
  add_subdirectory(${layer})
endforeach()

funcol_add_layer(
  process_group
  USES shm net nccl
  SOURCES backends.cc dry_run.cc init.cc thread_ranks.cc)
funcol_add_public_headers(funcol)
