funcol_add_test(
  shm_test
  SOURCES abort_test.cc core_sharing_test.cc methods_test.cc pretended_cores.cc inline_calls_test.cc
          relocation_test.cc segment_table_test.cc
  LIBRARIES funcol_test_ranks absl::synchronization
  LABELS concurrent)
set(cpu_quota _ZN6funcol6detail16cgroup_cpu_quotaERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE)
set(sparse _ZN6funcol6detail10SharedHeap15allocate_sparseEl)
target_compile_definitions(shm_test PRIVATE CPU_QUOTA_SYMBOL="${cpu_quota}" SPARSE_SYMBOL="${sparse}")
target_link_options(shm_test PRIVATE LINKER:--wrap=${cpu_quota} LINKER:--wrap=${sparse})

# Apart, since it takes too long under the sanitizers.
add_test(NAME shm_large COMMAND shm_test --warn NoAssertions "[large]")
set_tests_properties(shm_large PROPERTIES TIMEOUT 600 FAIL_REGULAR_EXPRESSION ${no_match})
