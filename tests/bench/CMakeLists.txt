funcol_add_test(
  bench_test USES_COMMAND
  SOURCES bench_command_test.cc checkpoints_test.cc harness_test.cc layouts_test.cc
          nccl_tests_test.cc sweep_test.cc
  LIBRARIES funcol_tools)

funcol_add_test(
  speed_test USES_COMMAND
  SOURCES speed_test.cc
  LIBRARIES funcol_speed)
add_dependencies(speed_test bench_programs)
target_compile_definitions(
  speed_test PRIVATE SPEED_BENCH="$<TARGET_FILE:speed_bench>"
                     SPEED_SCRIPT="${PROJECT_SOURCE_DIR}/tools/bench/speed/run")
if(TARGET mpi_worker)
  add_dependencies(speed_test mpi_worker)
endif()

if(FUNCOL_HAS_NCCL)
  target_compile_definitions(speed_test PRIVATE STUB_GPU="$<TARGET_FILE:funcol_stub_gpu>")

  funcol_add_test(
    bench_simulator_test USES_COMMAND
    SOURCES nccl_tests_simulator_test.cc simulator_test.cc
    LIBRARIES funcol_tools)
  funcol_use_simulator(bench_simulator_test)
  target_compile_definitions(bench_simulator_test
                             PRIVATE TARGETS_SCRIPT="${PROJECT_SOURCE_DIR}/tools/gpu/targets.awk")

  # The direct calls have a path of their own for an old NCCL, and for a non-blocking communicator.
  add_test(NAME bench_simulator_old_non_blocking COMMAND bench_simulator_test "every collective*")
  set_tests_properties(bench_simulator_old_non_blocking PROPERTIES TIMEOUT 300)
  funcol_use_simulator(bench_simulator_old_non_blocking OLD ENVIRONMENT NCCL_COMM_BLOCKING=0)
endif()
