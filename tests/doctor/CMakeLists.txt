funcol_add_test(
  doctor_test USES_COMMAND
  SOURCES doctor_test.cc
  LIBRARIES funcol_tools)
