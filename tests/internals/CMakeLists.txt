funcol_add_test(
  internals_test
  SOURCES batch_check_test.cc failure_cause_test.cc hang_analyzer_test.cc kernels_test.cc rank_error_test.cc
          recent_keys_test.cc resources_test.cc unique_function_test.cc wait_graph_test.cc
  LIBRARIES funcol_test_ranks
  LABELS concurrent)
# Apart, since its children start threads, which a fork of a process with threads may not.
funcol_add_test(liveness_test SOURCES liveness_test.cc LIBRARIES funcol_test_ranks)
funcol_add_test(cgroup_test SOURCES cgroup_test.cc)
