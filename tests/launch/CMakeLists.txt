funcol_add_test(
  launch_test USES_COMMAND
  SOURCES ending_test.cc output_test.cc starting_test.cc
  LIBRARIES funcol_tools)
