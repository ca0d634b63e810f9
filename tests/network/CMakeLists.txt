funcol_add_test(
  network_test
  SOURCES algorithms_test.cc endpoint_test.cc links_test.cc net_test.cc
          straggler_detector_test.cc
  LIBRARIES funcol_test_ranks
  LABELS concurrent)
funcol_add_test(partition_test SOURCES departure_log_test.cc failure_detector_test.cc
                                       partition_test.cc simulated_job.cc)

if(NOT FUNCOL_BUILD_TOOLS)
  return()
endif()

set(on_hosts ${PROJECT_SOURCE_DIR}/tools/on-hosts)

# The support library has Catch2's main, so this takes only the sources that it needs.
add_executable(host_rank host_rank.cc ../guards/scarcity.cc ../support/checks.cc)
funcol_set_test_options(host_rank)
target_include_directories(host_rank PRIVATE .. ${PROJECT_SOURCE_DIR}/process_group)
target_link_libraries(host_rank PRIVATE funcol_with_internals ${FUNCOL_PRIVATE_LIBRARIES}
                                        ${CMAKE_DL_LIBS})

# Apart from network_test, so that the sanitizer builds do not need the command.
add_executable(hosts_test hosts_test.cc)
funcol_set_test_options(hosts_test)
target_link_libraries(hosts_test PRIVATE funcol_test_support)
add_dependencies(hosts_test funcol_command host_rank)
target_compile_definitions(
  hosts_test PRIVATE HOST_RANK="$<TARGET_FILE:host_rank>" ON_HOSTS="${on_hosts}"
                     FUNCOL_COMMAND="$<TARGET_FILE:funcol_command>")

# Runs the rest of its arguments, unless this machine cannot make network namespaces.
function(add_hosts_test name)
  add_test(NAME hosts_${name} COMMAND sh -c [["$0" 1,1 -- true && exec "$@"]]
                                        ${PROJECT_SOURCE_DIR}/tools/on-hosts ${ARGN})
  set_tests_properties(
    hosts_${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300 FAIL_REGULAR_EXPRESSION ${no_match}
                             ENVIRONMENT FUNCOL=$<TARGET_FILE:funcol_command>)
endfunction()

add_hosts_test(jobs $<TARGET_FILE:hosts_test> [hosts])
add_hosts_test(slow_link $<TARGET_FILE:hosts_test> [slow_link])
set(stress -- $<TARGET_FILE:funcol_command> stress --cases 100)
add_hosts_test(stress_2x2 ${on_hosts} 2,2 ${stress} --mesh dp=2,tp=2 --seed 1)
add_hosts_test(stress_3_and_1 ${on_hosts} 3,1 ${stress} --seed 2)
add_hosts_test(stress_late_and_lossy ${on_hosts} --delay 1ms --loss 1% 2,1,1 --
               $<TARGET_FILE:funcol_command> stress --cases 20 --seed 3)
add_hosts_test(conditions ${CMAKE_CURRENT_SOURCE_DIR}/on-hosts-test ${on_hosts})

# Data crosses to a host once: from 1 to 1.1 times the tensor's size, each way.
add_dependencies(hosts_test network_bench)
add_hosts_test(link_bytes ${on_hosts} 4,4 -- $<TARGET_FILE:network_bench>)
set(once " [|] 1[.](0[0-9][0-9]|100)")
set_tests_properties(hosts_link_bytes PROPERTIES PASS_REGULAR_EXPRESSION
                                                 "shm[+]net`, the default [|] [0-9.]+${once}${once}")
