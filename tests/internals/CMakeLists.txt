funcol_add_test(
  internals_test
  SOURCES inquiry_test.cc kernels_test.cc resources_test.cc
  LIBRARIES funcol_test_ranks
  LABELS concurrent)
