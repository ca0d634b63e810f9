# The real libnccl on the simulator's CUDA, for tests alone: see docs/dev/testing.md.
set(FUNCOL_REAL_NCCL AUTO CACHE STRING "Test on the real NCCL: ON, OFF, or AUTO if one can be run")
find_library(FUNCOL_REAL_NCCL_LIBRARY NAMES libnccl.so.2
             HINTS ${FUNCOL_NCCL_INCLUDE_DIR}/../lib ${CUDAToolkit_LIBRARY_DIR}
             DOC "The NCCL that the tests labelled nccl-real run on")

funcol_add_simulator_objects(funcol_real_nccl_objects
  communicators.cc cuda_memory.cc cuda_runtime.cc launches.cc nvml.cc real_library.cc remote_ranks.cc
  sockets.cc ${PROJECT_SOURCE_DIR}/process_group/base/file_descriptor.cc
  ${PROJECT_SOURCE_DIR}/process_group/base/status.cc)
target_link_libraries(funcol_real_nccl_objects PUBLIC absl::status)
add_library(funcol_real_nccl SHARED)
funcol_set_build_options(funcol_real_nccl)
target_link_libraries(funcol_real_nccl PRIVATE funcol_real_nccl_objects ${CMAKE_DL_LIBS})
funcol_link_simulated_gpu(funcol_real_nccl)
# NCCL loads NVML by this name, and so finds the harness. Its calls of CUDA stay inside it.
set_target_properties(funcol_real_nccl PROPERTIES NO_SONAME ON)
target_link_options(funcol_real_nccl PRIVATE LINKER:-soname,libnvidia-ml.so.1 LINKER:-Bsymbolic)

if(NOT FUNCOL_BUILD_TOOLS OR NOT FUNCOL_REAL_NCCL)
  return()
endif()

add_executable(real_nccl_trials trial_program.cc trials.cc)
funcol_set_test_options(real_nccl_trials)
target_include_directories(real_nccl_trials PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(real_nccl_trials PRIVATE funcol_tools)

add_executable(lost_rank_test lost_rank_test.cc)
funcol_set_test_options(lost_rank_test)
target_link_libraries(lost_rank_test PRIVATE funcol_test_gpu funcol_tools)

execute_process(COMMAND ${CMAKE_NM} ${FUNCOL_REAL_NCCL_LIBRARY} COMMAND grep -c " cudaGetDevice$"
                OUTPUT_VARIABLE redirectable OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT redirectable OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(missing "no libnccl.so.2 for x86-64 with its symbol table was found (set FUNCOL_REAL_NCCL_LIBRARY)")
  if(NOT FUNCOL_REAL_NCCL STREQUAL "AUTO")
    message(FATAL_ERROR "funcol: cannot test on the real NCCL, since ${missing}")
  endif()
  message(NOTICE "funcol: leaving out the tests on the real NCCL, since ${missing}")
  return()
endif()

# Runs a command on the harness, with ranks that are `blocking` or `non_blocking`, and that pose as
# `hosts` or share `one_host`.
function(add_real_nccl_test name ranks mode place)
  set(test real_nccl_${name}_${ranks}_${mode}_${place})
  list(TRANSFORM ARGN REPLACE "^RANKS$" ${ranks})
  add_test(NAME ${test} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-on-harness
                                $<TARGET_FILE:funcol_real_nccl> ${FUNCOL_REAL_NCCL_LIBRARY} ${ARGN})
  set(settings NCCL_COMM_BLOCKING=set:$<STREQUAL:${mode},blocking>
               NCCL_HOSTID=$<IF:$<STREQUAL:${place},one_host>,set:one,unset:>)
  set_tests_properties(${test} PROPERTIES LABELS nccl-real TIMEOUT 600
                       ENVIRONMENT_MODIFICATION "${settings}" FAIL_REGULAR_EXPRESSION ${no_match})
endfunction()

set(funcol $<TARGET_FILE:funcol_command>)
set(gpu_tests ${funcol} run -n RANKS --label -- $<TARGET_FILE:gpu_test>)
file(GLOB recorded ${PROJECT_SOURCE_DIR}/tests/cases/recorded/*.jsonl)
set(replay ${funcol} replay --backend nccl)
# The cases for up to 4 ranks.
set(small ${CMAKE_CURRENT_BINARY_DIR}/small_cases.jsonl)
execute_process(COMMAND grep -hE [["mesh":\{"shape":\[(1,)*([1-4]|2,(1,)*2)(,1)*\]..]] ${recorded}
                OUTPUT_FILE ${small} COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${recorded})
set(stress ${funcol} stress --backend nccl -n RANKS)
set(faults ${stress} --faults kill,stall,mismatch --timeout 2s)
set(steps $<TARGET_FILE:real_nccl_trials> -n RANKS --timeout 5)

add_real_nccl_test(ordering 2 blocking hosts ${gpu_tests} [streams],[memory],[dlpack],[graphs])
add_real_nccl_test(ordering 4 non_blocking one_host ${gpu_tests} [streams],[memory],[dlpack],[graphs])
add_real_nccl_test(groups 4 blocking hosts ${gpu_tests} [groups],[failures],[held])
add_real_nccl_test(groups 2 non_blocking one_host ${gpu_tests} [groups],[failures],[held])
add_real_nccl_test(recorded 1_to_8 blocking one_host ${replay} ${recorded})
add_real_nccl_test(recorded 1_to_4 non_blocking hosts ${replay} ${small})
add_real_nccl_test(stress 2 non_blocking hosts ${stress} --cases 40 --seed 1)
add_real_nccl_test(stress 4 blocking one_host ${stress} --cases 40 --seed 3)
add_real_nccl_test(faults 2 blocking one_host ${faults} --cases 6 --seed 1)
add_real_nccl_test(faults 4 non_blocking hosts ${faults} --cases 6 --seed 2)
add_real_nccl_test(lost_rank 2_and_3 blocking hosts $<TARGET_FILE:lost_rank_test>)
add_real_nccl_test(steps 2 non_blocking hosts ${steps} --trials 6 --first 6)
add_real_nccl_test(steps 4 blocking hosts ${steps} --trials 6)
add_real_nccl_test(doctor 1 blocking hosts ${funcol} doctor --backend nccl)
set_tests_properties(real_nccl_doctor_1_blocking_hosts PROPERTIES
                     PASS_REGULAR_EXPRESSION "ok +nccl +[0-9.]+ at [^\n]*/libnccl\\.so")

# The stress and fault tests run these modes too, and the other variants run the same cases.
funcol_test_at_release_only(real_nccl_ordering_2_blocking_hosts
                            real_nccl_recorded_1_to_4_non_blocking_hosts)
