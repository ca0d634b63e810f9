funcol_add_test(
  cases_test USES_COMMAND
  SOURCES any_order_test.cc format_test.cc program_format_test.cc reference_test.cc replay_test.cc
  LIBRARIES funcol_tools)

# Results recorded from PyTorch, which are kept beside the project and not in it.
function(add_recorded_test test file)
  add_test(NAME ${test}
           COMMAND sh -c [[test -f "$1" || exit 77; exec "$0" replay "$@"]]
                   $<TARGET_FILE:funcol_command> ${PROJECT_SOURCE_DIR}/../shared/cases/${file} ${ARGN})
  set_tests_properties(${test} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endfunction()

foreach(name collectives mesh)
  add_recorded_test(recorded_${name} ${name}.jsonl)
  if(FUNCOL_HAS_NCCL)
    add_recorded_test(recorded_${name}_simulated ${name}.jsonl --backend nccl --threads)
    funcol_use_simulator(recorded_${name}_simulated ENVIRONMENT FUNCOL_SIM_DEVICES=8)
  endif()
endforeach()
