funcol_add_test(
  trace_command_test USES_COMMAND
  SOURCES command_test.cc jobs_test.cc verdict_test.cc waiting_test.cc
  LIBRARIES funcol_tools)
funcol_test_judges_times(trace_command_test)

add_executable(traced_job traced_job.cc)
funcol_set_test_options(traced_job)
target_link_libraries(traced_job PRIVATE funcol::funcol)
add_dependencies(trace_command_test traced_job)
target_compile_definitions(trace_command_test PRIVATE TRACED_JOB="$<TARGET_FILE:traced_job>")
