funcol_add_test(
  mesh_test
  SOURCES device_mesh_test.cc layout_test.cc
  LIBRARIES funcol_test_ranks
  LABELS concurrent)
