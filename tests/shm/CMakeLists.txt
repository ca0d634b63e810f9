funcol_add_test(
  shm_test
  SOURCES abort_test.cc methods_test.cc pretended_cores.cc inline_calls_test.cc
  LIBRARIES funcol_test_ranks
  LABELS concurrent)

# Apart, since it takes too long under the sanitizers.
add_test(NAME shm_large COMMAND shm_test --warn NoAssertions "[large]")
set_tests_properties(shm_large PROPERTIES TIMEOUT 600 FAIL_REGULAR_EXPRESSION ${no_match})
