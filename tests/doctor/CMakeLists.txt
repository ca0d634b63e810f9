funcol_add_test(
  doctor_test USES_COMMAND
  SOURCES doctor_test.cc gpu_scripts_test.cc
  LIBRARIES funcol_tools)
target_compile_definitions(doctor_test PRIVATE GPU_SCRIPTS="${PROJECT_SOURCE_DIR}/tools/gpu")

if(FUNCOL_HAS_NCCL)
  add_test(NAME sim_doctor COMMAND doctor_test [simulator])
  set_tests_properties(sim_doctor PROPERTIES TIMEOUT 120 FAIL_REGULAR_EXPRESSION ${no_match})
  funcol_use_simulator(sim_doctor)
  add_dependencies(doctor_test funcol_simulator)
endif()
