funcol_add_test(internals_test SOURCES kernels_test.cc resources_test.cc LABELS concurrent)
