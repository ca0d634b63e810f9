funcol_add_test(
  library_test
  SOURCES adjoints_test.cc
          any_shape_test.cc
          backlog_test.cc
          between_meshes_test.cc
          buffer_calls_test.cc
          chosen_shards_test.cc
          collectives_test.cc
          complex_test.cc
          copy_from_test.cc
          dlpack_test.cc
          dtensor_lists_test.cc
          dtensor_test.cc
          dtype_view_test.cc
          errors_test.cc
          flight_record_test.cc
          future_test.cc
          groups_test.cc
          isolation_test.cc
          lifetime_test.cc
          memory_test.cc
          message_matching_test.cc
          point_to_point_test.cc
          premultiplier_test.cc
          recovery_test.cc
          reductions_test.cc
          rejoin_test.cc
          sharded.cc
          tensor_test.cc
          trace_test.cc
          uncollected_test.cc
          work_test.cc
          wrapper_test.cc
  LIBRARIES funcol_test_ranks
  LABELS concurrent)
# The longest test under the sanitizers, so ctest starts it first.
set_tests_properties(library_test PROPERTIES COST 100)

if(FUNCOL_HAS_NET)
  # Further arguments go to Catch2.
  function(add_network_run name environment)
    add_test(NAME ${name} COMMAND library_test --warn NoAssertions --filenames-as-tags ${ARGN})
    set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT "${environment}"
                                            FAIL_REGULAR_EXPRESSION ${no_match})
  endfunction()
  add_network_run(library_net FUNCOL_TEST_BACKEND=net)
  # In two parts, since the whole takes minutes under the sanitizers.
  set(hosts_of_2 "FUNCOL_TEST_BACKEND=auto;FUNCOL_RANKS_PER_HOST=2")
  add_network_run(library_hosts_of_2_failures "${hosts_of_2}"
                  "[#errors_test],[#lifetime_test],[#point_to_point_test],[#recovery_test]")
  add_network_run(library_hosts_of_2 "${hosts_of_2}"
                  "~[#errors_test]~[#lifetime_test]~[#point_to_point_test]~[#recovery_test]")
  set_tests_properties(library_hosts_of_2_failures PROPERTIES LABELS concurrent)
  # Hosts with more ranks than two exchange float32 sums of 16-bit floats. Hosts of 4 leave the fifth
  # rank alone on its host.
  foreach(ranks 3 4)
    add_network_run(library_hosts_of_${ranks} "FUNCOL_TEST_BACKEND=auto;FUNCOL_RANKS_PER_HOST=${ranks}"
                    "[#reductions_test]~[ranks2]~[ranks3]")
  endforeach()
endif()

# The same program on GPUs, for as many ranks as there are devices. Further arguments go to Catch2.
function(add_nccl_run name)
  add_test(NAME ${name} COMMAND library_test --warn NoAssertions ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT FUNCOL_TEST_BACKEND=nccl)
endfunction()

if(FUNCOL_HAS_NCCL)
  add_dependencies(library_test funcol_simulator)
  foreach(devices 2 3 4)
    add_nccl_run(library_sim_${devices})
    funcol_use_simulator(library_sim_${devices} ENVIRONMENT FUNCOL_SIM_DEVICES=${devices})
  endforeach()
  # With 4 devices, the suite also runs its worlds of 2 and 3 ranks.
  funcol_test_at_release_only(library_sim_2 library_sim_3)
  add_nccl_run(library_sim_5 "[ranks5]")
  funcol_use_simulator(library_sim_5 ENVIRONMENT FUNCOL_SIM_DEVICES=5)
  if(FUNCOL_HAS_NET)
    add_nccl_run(library_sim_hosts_of_2 "[ranks3],[ranks4]")
    funcol_use_simulator(library_sim_hosts_of_2 ENVIRONMENT FUNCOL_SIM_DEVICES=4
                         FUNCOL_RANKS_PER_HOST=2)
  endif()

  # One run for each tag, so that ctest shows what a machine has too few GPUs for.
  foreach(ranks RANGE 1 5)
    add_nccl_run(library_gpu_${ranks} "[ranks${ranks}]")
    set_tests_properties(library_gpu_${ranks} PROPERTIES LABELS gpu SKIP_RETURN_CODE 77
                                                         RESOURCE_LOCK gpus)
  endforeach()
endif()

if(FUNCOL_BUILD_TOOLS)
  funcol_add_test(
    library_process_test USES_COMMAND
    SOURCES closed_streams_test.cc deaths_test.cc fork_test.cc host_memory_test.cc init_test.cc
            jobs_test.cc rank_processes.cc
    LIBRARIES funcol_test_ranks)

  if(FUNCOL_HAS_NET)
    target_compile_definitions(library_process_test PRIVATE WITH_NET)
  endif()

  funcol_add_skippable_test(library_dev_shm library_process_test dev-shm)
  funcol_add_skippable_test(library_cgroup library_process_test cgroup)
  # Its survivors allocate what the kernel is still taking back from a killed rank.
  set_tests_properties(library_cgroup PROPERTIES RUN_SERIAL ON)

  # Built as a user would: the program with AddressSanitizer, and the library without.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT FUNCOL_SANITIZE)
    add_executable(dangling_span dangling_span.cc)
    funcol_set_test_options(dangling_span)
    target_compile_options(dangling_span PRIVATE -fsanitize=address)
    target_link_options(dangling_span PRIVATE -fsanitize=address)
    target_link_libraries(dangling_span PRIVATE funcol)
    target_sources(library_process_test PRIVATE asan_test.cc)
    target_compile_definitions(library_process_test
                               PRIVATE DANGLING_SPAN="$<TARGET_FILE:dangling_span>")
    add_dependencies(library_process_test dangling_span)
  endif()
endif()
