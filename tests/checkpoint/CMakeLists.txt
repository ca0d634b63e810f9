funcol_add_test(
  checkpoint_test USES_COMMAND
  SOURCES damage_test.cc
          file_calls.cc
          foreign_test.cc
          kill_test.cc
          round_trip_test.cc
          sample_test.cc
          saving_test.cc
          ../library/rank_processes.cc
          ../library/sharded.cc
  LIBRARIES funcol_test_ranks
  LABELS concurrent)
target_include_directories(checkpoint_test PRIVATE ${PROJECT_SOURCE_DIR}/funcol ${PROJECT_SOURCE_DIR}/mesh)
target_compile_definitions(
  checkpoint_test PRIVATE FORMAT_1_SAMPLE="${PROJECT_SOURCE_DIR}/tests/compatibility/0.2/checkpoint")
foreach(call fsync mkdir pread rename rmdir unlink write)
  target_link_options(checkpoint_test PRIVATE LINKER:--wrap=${call})
endforeach()
funcol_add_skippable_test(checkpoint_kills checkpoint_test kills)

# For python/tests/test_safetensors.py, which runs it under the command.
add_executable(copy_checkpoint copy_checkpoint.cc)
funcol_set_test_options(copy_checkpoint)
target_include_directories(copy_checkpoint PRIVATE ${PROJECT_SOURCE_DIR}/process_group)
target_link_libraries(copy_checkpoint PRIVATE funcol_with_internals)
add_dependencies(copy_checkpoint funcol_command)

if(FUNCOL_HAS_NET)
  add_test(NAME checkpoint_hosts_of_2 COMMAND checkpoint_test --warn NoAssertions [ranks2],[ranks4])
  set_tests_properties(checkpoint_hosts_of_2 PROPERTIES TIMEOUT 600
                       ENVIRONMENT "FUNCOL_TEST_BACKEND=auto;FUNCOL_RANKS_PER_HOST=2")
endif()
if(FUNCOL_HAS_NCCL)
  add_dependencies(checkpoint_test funcol_simulator)
  foreach(place sim gpu)
    add_test(NAME checkpoint_${place} COMMAND checkpoint_test --warn NoAssertions)
    set_tests_properties(checkpoint_${place} PROPERTIES TIMEOUT 600 ENVIRONMENT FUNCOL_TEST_BACKEND=nccl)
  endforeach()
  funcol_use_simulator(checkpoint_sim ENVIRONMENT FUNCOL_SIM_DEVICES=4)
  set_tests_properties(checkpoint_gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RESOURCE_LOCK gpus)
  if(TARGET gpu_bundle_programs)
    add_dependencies(gpu_bundle_programs checkpoint_test)
  endif()
endif()
