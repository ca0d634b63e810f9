funcol_add_test(
  bench_test USES_COMMAND
  SOURCES bench_command_test.cc plan_test.cc
  LIBRARIES funcol_tools)
