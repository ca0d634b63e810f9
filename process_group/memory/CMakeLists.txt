funcol_add_layer(
  memory
  USES kernels
  SOURCES available_memory.cc
          file_lock.cc
          fork_snapshots.cc
          heap_file.cc
          memory.cc
          peer_heaps.cc
          shared_block.cc
          shared_heap.cc
          sweeper.cc)
