funcol_add_test(
  stress_test USES_COMMAND
  SOURCES command_test.cc failure_test.cc generator_test.cc
  LIBRARIES funcol_tools)
target_compile_definitions(
  stress_test
  PRIVATE "FUNCOL_NO_DRIVER_ERROR=\"$<IF:$<BOOL:${FUNCOL_HAS_NCCL}>,no NVIDIA driver,no NCCL backend>\"")

funcol_add_test(
  stress_threads_test
  SOURCES threads_test.cc
  LIBRARIES funcol_programs
  LABELS concurrent)

if(NOT FUNCOL_HAS_NCCL)
  return()
endif()

funcol_add_test(
  stress_simulator_test USES_COMMAND
  SOURCES simulator_test.cc
  LIBRARIES funcol_tools)
funcol_use_simulator(stress_simulator_test)

# What is not in FLAGS goes to funcol_use_simulator.
function(add_simulated_stress name)
  cmake_parse_arguments(PARSE_ARGV 1 stress "" "" "FLAGS")
  add_test(NAME stress_simulated_${name}
           COMMAND funcol_command stress --backend nccl --threads --cases 40 ${stress_FLAGS})
  set_tests_properties(stress_simulated_${name} PROPERTIES TIMEOUT 300)
  funcol_use_simulator(stress_simulated_${name} ${stress_UNPARSED_ARGUMENTS})
endfunction()

add_simulated_stress(3_devices FLAGS -n 3 --seed 2)
add_simulated_stress(mesh FLAGS --mesh dp=2,tp=2 --seed 4)
add_simulated_stress(one_kernel ENVIRONMENT FUNCOL_SIM_ONE_KERNEL=1 FLAGS --mesh dp=2,tp=2 --seed 5)
add_simulated_stress(old_nccl OLD FLAGS -n 3 --seed 7)
