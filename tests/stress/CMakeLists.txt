funcol_add_test(
  stress_test USES_COMMAND
  SOURCES command_test.cc failure_test.cc generator_test.cc
  LIBRARIES funcol_tools)

funcol_add_test(
  stress_threads_test
  SOURCES threads_test.cc
  LIBRARIES funcol_programs
  LABELS concurrent)
