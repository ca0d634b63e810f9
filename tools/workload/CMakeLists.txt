# What programs mean and how they run. It needs no JSON, command line or launcher, so that a test can
# build it quickly under sanitizers.
add_library(
  funcol_programs STATIC
  array.cc
  call.cc
  compare.cc
  float_format.cc
  layouts/geometry.cc
  layouts/layout_program.cc
  layouts/layout_reference.cc
  layouts/layout_runner.cc
  mesh_spec.cc
  program/action.cc
  program/arrivals.cc
  program/buffer_action.cc
  program/checks.cc
  program/fill.cc
  program/fold.cc
  program/plan.cc
  program/recipe.cc
  program/reference.cc
  program/runner.cc
  program/staged_input.cc
  program/tensor_action.cc)
funcol_set_build_options(funcol_programs)
# The reference rounds each product of a complex multiplication.
target_compile_options(funcol_programs PRIVATE -ffp-contract=off)
target_include_directories(funcol_programs PUBLIC .. ${PROJECT_SOURCE_DIR}/process_group)
target_link_libraries(funcol_programs PUBLIC funcol_tool_devices absl::int128 absl::str_format absl::strings)

target_link_libraries(funcol_tools PUBLIC funcol_programs)
target_sources(
  funcol_tools
  PRIVATE case.cc
          case_file.cc
          collective_case.cc
          dtensor_case.cc
          expectation.cc
          job/case_folder.cc
          job/case_runner.cc
          job/job.cc
          job/message_socket.cc
          job/own_ranks.cc
          job/verdict.cc
          layouts/layout_json.cc
          mesh_view_case.cc
          program/program_json.cc
          values_json.cc)
