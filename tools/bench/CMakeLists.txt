target_sources(
  funcol_tools
  PRIVATE bench_command.cc
          checkpoints.cc
          harness.cc
          layouts.cc
          lists.cc
          meshes.cc
          nccl_tests/command.cc
          nccl_tests/flags.cc
          nccl_tests/header.cc
          nccl_tests/ranks.cc
          planning.cc
          report.cc
          sweep.cc
          sweep_flags.cc
          sweep_report.cc
          values.cc)

if(FUNCOL_HAS_NCCL)
  target_sources(funcol_tools PRIVATE cuda_graph.cc direct_nccl.cc kernels.cc)
else()
  target_sources(funcol_tools PRIVATE no_nccl.cc)
endif()

if(FUNCOL_HAS_NET)
  add_executable(network_bench EXCLUDE_FROM_ALL network_bench.cc)
  funcol_set_build_options(network_bench)
  target_link_libraries(network_bench PRIVATE funcol_tools)
endif()

if(TARGET funcol_matmul)
  add_executable(products_worker EXCLUDE_FROM_ALL products/worker.cc)
  funcol_set_build_options(products_worker)
  target_link_libraries(products_worker PRIVATE funcol::matmul)
endif()

add_subdirectory(speed)
