funcol_add_test(
  bench_test USES_COMMAND
  SOURCES bench_command_test.cc harness_test.cc layouts_test.cc sweep_test.cc
  LIBRARIES funcol_tools)

if(FUNCOL_HAS_NCCL)
  funcol_add_test(
    bench_simulator_test USES_COMMAND
    SOURCES simulator_test.cc
    LIBRARIES funcol_tools)
  funcol_use_simulator(bench_simulator_test)
  target_compile_definitions(bench_simulator_test
                             PRIVATE TARGETS_SCRIPT="${PROJECT_SOURCE_DIR}/tools/gpu/targets.awk")

  # The direct calls have a path of their own for an old NCCL, and for a non-blocking communicator.
  add_test(NAME bench_simulator_old_non_blocking COMMAND bench_simulator_test "every collective*")
  set_tests_properties(bench_simulator_old_non_blocking PROPERTIES TIMEOUT 300)
  funcol_use_simulator(bench_simulator_old_non_blocking OLD ENVIRONMENT NCCL_COMM_BLOCKING=0)
endif()
