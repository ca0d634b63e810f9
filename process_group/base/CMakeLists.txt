funcol_add_layer(
  base
  SOURCES cgroup.cc
          checks.cc
          deadline.cc
          doorbell.cc
          exit_wait.cc
          file_descriptor.cc
          fork.cc
          lists.cc
          local_socket.cc
          log.cc
          processes.cc
          small_blocks.cc
          socket.cc
          status.cc
          thread.cc
          value_types.cc)
target_include_directories(funcol_base_layer PUBLIC .. ../include)
