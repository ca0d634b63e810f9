funcol_add_test(
  trace_command_test USES_COMMAND
  SOURCES command_test.cc verdict_test.cc
  LIBRARIES funcol_tools)
