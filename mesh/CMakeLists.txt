funcol_add_layer(
  funcol_mesh_layer
  BELOW funcol_tensor_layer
  SOURCES checksum.cc
          cuts.cc
          device_mesh.cc
          dtensor.cc
          elementwise.cc
          from_local.cc
          group_cache.cc
          layout.cc
          mesh_call.cc
          placement.cc
          plan.cc
          plan_print.cc
          planner.cc
          rank_grid.cc
          redistribute.cc)
