funcol_add_test(
  launch_test USES_COMMAND
  SOURCES core_shares_test.cc ending_test.cc late_names_test.cc launchers_test.cc nodes_test.cc
          output_test.cc real_launchers_test.cc restarts_test.cc starting_test.cc
  LIBRARIES funcol_tools)

foreach(tag open_mpi hydra prterun torchrun names late_names ipv6)
  funcol_add_skippable_test(launch_${tag} launch_test ${tag})
endforeach()

funcol_add_test(
  stuck_jobs_test USES_COMMAND
  SOURCES live_trace_test.cc stopped_job_test.cc
  LIBRARIES funcol_tools)

add_executable(stuck_rank stuck_rank.cc)
funcol_set_test_options(stuck_rank)
target_link_libraries(stuck_rank PRIVATE funcol::funcol)
add_dependencies(stuck_jobs_test stuck_rank)
target_compile_definitions(stuck_jobs_test PRIVATE STUCK_RANK="$<TARGET_FILE:stuck_rank>")

if(TARGET example_train)
  funcol_add_test(training_test USES_COMMAND SOURCES training_test.cc)
  add_dependencies(training_test example_train)
  target_compile_definitions(training_test PRIVATE EXAMPLE_TRAIN="$<TARGET_FILE:example_train>")
endif()

add_executable(job_member job_member.cc)
funcol_set_build_options(job_member)
set_target_properties(job_member PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
target_link_libraries(job_member PRIVATE funcol::funcol)
add_dependencies(launch_test job_member)
target_compile_definitions(launch_test PRIVATE JOB_MEMBER="$<TARGET_FILE:job_member>")

add_executable(rejoining_rank rejoining_rank.cc)
funcol_set_test_options(rejoining_rank)
target_include_directories(rejoining_rank PRIVATE ${PROJECT_SOURCE_DIR}/process_group)
target_link_libraries(rejoining_rank PRIVATE funcol_with_internals ${FUNCOL_PRIVATE_LIBRARIES})
add_dependencies(launch_test rejoining_rank)
target_compile_definitions(launch_test PRIVATE REJOINING_RANK="$<TARGET_FILE:rejoining_rank>")
if(FUNCOL_HAS_NET)
  target_compile_definitions(launch_test PRIVATE WITH_NET)
endif()

add_library(slow_receive MODULE slow_receive.cc)
funcol_set_build_options(slow_receive)
add_dependencies(launch_test slow_receive)
target_compile_definitions(launch_test PRIVATE SLOW_RECEIVE="$<TARGET_FILE:slow_receive>")

add_library(unstarted_mpi MODULE unstarted_mpi.cc)
funcol_set_build_options(unstarted_mpi)
target_link_options(unstarted_mpi PRIVATE LINKER:-soname,libpmix.so.2)
add_dependencies(launch_test unstarted_mpi)
target_compile_definitions(launch_test PRIVATE UNSTARTED_MPI="$<TARGET_FILE:unstarted_mpi>")
