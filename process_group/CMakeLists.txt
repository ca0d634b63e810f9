funcol_add_layer(
  funcol_process_group_layer
  SOURCES base/deadline.cc
          base/fork.cc
          base/status.cc
          base/thread.cc)
add_subdirectory(store)
