target_sources(
  funcol_tools
  PRIVATE bench_command.cc
          collective.cc
          forms.cc
          kernels.cc
          kernels_report.cc
          layouts.cc
          layouts_report.cc
          measure.cc
          memory_use.cc
          packing.cc
          plan.cc
          planning.cc
          report.cc
          values.cc)

if(FUNCOL_HAS_NCCL)
  target_sources(funcol_tools PRIVATE direct_nccl.cc)
else()
  target_sources(funcol_tools PRIVATE no_direct_nccl.cc)
endif()

add_subdirectory(speed)

if(FUNCOL_HAS_GLOO)
  add_executable(network_bench EXCLUDE_FROM_ALL network_bench.cc)
  funcol_set_build_options(network_bench)
  target_include_directories(network_bench PRIVATE .. ${PROJECT_SOURCE_DIR}/process_group)
  target_link_libraries(network_bench PRIVATE funcol_with_internals ${FUNCOL_PRIVATE_LIBRARIES} gloo)
endif()
