funcol_add_test(
  cases_test USES_COMMAND
  SOURCES any_order_test.cc format_test.cc layouts_test.cc program_format_test.cc reference_test.cc
          replay_test.cc
  LIBRARIES funcol_tools)

# Results recorded from PyTorch, which are kept beside the project and not in it.
set(recorded_cases ${PROJECT_SOURCE_DIR}/../shared/cases)
target_compile_definitions(cases_test PRIVATE RECORDED_CASES="${recorded_cases}")

# Runs the rest of its arguments, unless the first is no file.
set(if_present sh -c [[test -f "$0" && exec "$@" || exit 77]])

function(add_recorded_test test file)
  add_test(NAME ${test} COMMAND ${if_present} ${recorded_cases}/${file} ${ARGN})
  set_tests_properties(${test} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endfunction()

foreach(name collectives mesh redistribute backward)
  set(replay $<TARGET_FILE:funcol_command> replay ${recorded_cases}/${name}.jsonl)
  add_recorded_test(recorded_${name} ${name}.jsonl ${replay})
  if(FUNCOL_HAS_GLOO)
    # The largest cases have 8 ranks.
    add_hosts_test(recorded_${name} ${if_present} ${recorded_cases}/${name}.jsonl
                   ${PROJECT_SOURCE_DIR}/tools/on-hosts 5,3 -- ${replay} --backend gloo)
  endif()
  if(FUNCOL_HAS_NCCL)
    add_recorded_test(recorded_${name}_simulated ${name}.jsonl ${replay} --backend nccl --threads)
    funcol_use_simulator(recorded_${name}_simulated ENVIRONMENT FUNCOL_SIM_DEVICES=8)
  endif()
endforeach()
add_recorded_test(recorded_collective_count redistribute.jsonl $<TARGET_FILE:cases_test> [recorded])
set_tests_properties(recorded_collective_count PROPERTIES FAIL_REGULAR_EXPRESSION "${no_match}")
