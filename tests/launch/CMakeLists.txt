funcol_add_test(
  launch_test USES_COMMAND
  SOURCES ending_test.cc output_test.cc starting_test.cc
  LIBRARIES funcol_tools)

add_executable(job_member job_member.cc)
funcol_set_build_options(job_member)
set_target_properties(job_member PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
target_link_libraries(job_member PRIVATE funcol::funcol)
add_dependencies(launch_test job_member)
target_compile_definitions(launch_test PRIVATE JOB_MEMBER="$<TARGET_FILE:job_member>")
