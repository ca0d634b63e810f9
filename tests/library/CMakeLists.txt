funcol_add_test(
  library_test
  SOURCES backlog_test.cc
          buffer_calls_test.cc
          collectives_test.cc
          errors_test.cc
          future_test.cc
          groups_test.cc
          lifetime_test.cc
          memory_test.cc
          point_to_point_test.cc
          reductions_test.cc
          tensor_test.cc
  LIBRARIES funcol_test_ranks
  LABELS concurrent)

if(FUNCOL_BUILD_TOOLS)
  funcol_add_test(
    library_process_test USES_COMMAND
    SOURCES init_test.cc jobs_test.cc rank_processes.cc
    LIBRARIES funcol_test_ranks)
endif()
