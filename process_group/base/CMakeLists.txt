funcol_add_layer(
  base
  SOURCES cgroup.cc
          deadline.cc
          device.cc
          doorbell.cc
          dtype.cc
          file_descriptor.cc
          fork.cc
          lists.cc
          log.cc
          processes.cc
          reduce_op.cc
          small_blocks.cc
          status.cc
          thread.cc)
target_include_directories(funcol_base_layer PUBLIC .. ../include)
