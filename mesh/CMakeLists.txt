funcol_add_layer(
  funcol_mesh_layer
  BELOW funcol_tensor_layer
  SOURCES device_mesh.cc group_cache.cc rank_grid.cc)
