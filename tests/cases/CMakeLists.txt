funcol_add_test(
  cases_test USES_COMMAND
  SOURCES any_order_test.cc format_test.cc layouts_test.cc program_format_test.cc reference_test.cc
          replay_test.cc
  LIBRARIES funcol_tools)

# Results recorded from PyTorch.
set(recorded_cases ${CMAKE_CURRENT_SOURCE_DIR}/recorded)
target_compile_definitions(cases_test PRIVATE RECORDED_CASES="${recorded_cases}")

function(add_recorded_test test)
  add_test(NAME ${test} COMMAND ${ARGN})
  set_tests_properties(${test} PROPERTIES TIMEOUT 300)
endfunction()

foreach(name collectives mesh redistribute backward)
  set(replay $<TARGET_FILE:funcol_command> replay ${recorded_cases}/${name}.jsonl)
  add_recorded_test(recorded_${name} ${replay})
  if(FUNCOL_HAS_NET)
    # The largest cases have 8 ranks.
    add_hosts_test(recorded_${name} ${PROJECT_SOURCE_DIR}/tools/on-hosts 5,3 -- ${replay} --backend net)
  endif()
endforeach()
