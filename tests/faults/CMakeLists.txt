funcol_add_test(
  faults_test USES_COMMAND
  SOURCES checker_test.cc command_test.cc cut_checker_test.cc generator_test.cc watch_test.cc
  LIBRARIES funcol_tools)
funcol_test_judges_times(faults_test)

set(trials stress --faults kill,stall,mismatch --mesh dp=2,tp=2 --seed 1)

add_test(NAME faults_shared_memory COMMAND funcol_command ${trials} --backend shm --cases 60)
set_tests_properties(faults_shared_memory PROPERTIES TIMEOUT 600)
funcol_test_judges_times(faults_shared_memory)

if(FUNCOL_HAS_NET)
  add_test(NAME faults_net COMMAND funcol_command ${trials} --backend net --cases 36)
  set_tests_properties(faults_net PROPERTIES TIMEOUT 600)
  funcol_test_judges_times(faults_net)

  add_hosts_test(faults $<TARGET_FILE:funcol_command> stress --faults kill,stall,mismatch,cut
                 --hosts 2,1,1 --jobs 2 --seed 1 --cases 24)
  funcol_test_judges_times(hosts_faults)
endif()

if(FUNCOL_HAS_NCCL)
  add_test(NAME faults_simulated COMMAND funcol_command ${trials} --backend nccl --threads --cases 24)
  set_tests_properties(faults_simulated PROPERTIES TIMEOUT 600)
  funcol_test_judges_times(faults_simulated)
  funcol_use_simulator(faults_simulated)
endif()
