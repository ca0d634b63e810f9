funcol_add_test(
  cases_test USES_COMMAND
  SOURCES format_test.cc program_format_test.cc reference_test.cc replay_test.cc
  LIBRARIES funcol_tools)

# Results recorded from PyTorch, which are kept beside the project and not in it.
foreach(name collectives mesh)
  add_test(NAME recorded_${name}
           COMMAND sh -c [[test -f "$1" || exit 77; exec "$0" replay "$1"]]
                   $<TARGET_FILE:funcol_command> ${PROJECT_SOURCE_DIR}/../shared/cases/${name}.jsonl)
  set_tests_properties(recorded_${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endforeach()
