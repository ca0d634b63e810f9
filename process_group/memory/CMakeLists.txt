funcol_add_layer(
  memory
  USES kernels
  SOURCES available_memory.cc
          file_lock.cc
          fork_snapshots.cc
          free_extents.cc
          heap_file.cc
          hold_table.cc
          memory.cc
          peer_heaps.cc
          poisoned_blocks.cc
          shared_block.cc
          shared_heap.cc
          sweeper.cc)
