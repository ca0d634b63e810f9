# The program without its main, so that tests can link the parts.
add_library(funcol_speed STATIC EXCLUDE_FROM_ALL compare.cc comparison.cc funcol_worker.cc gpu_cost.cc
                                                 own_ratios.cc worker.cc worker_job.cc)
funcol_set_build_options(funcol_speed)
target_link_libraries(funcol_speed PUBLIC funcol_tools)

add_executable(speed_bench EXCLUDE_FROM_ALL main.cc)
funcol_set_build_options(speed_bench)
target_link_libraries(speed_bench PRIVATE funcol_speed)

# All that `run` needs.
add_custom_target(bench_programs)
add_dependencies(bench_programs funcol_command speed_bench)
if(FUNCOL_HAS_NET)
  add_dependencies(bench_programs network_bench)
endif()

if(FUNCOL_HAS_NCCL)
  add_library(funcol_stub_gpu MODULE EXCLUDE_FROM_ALL stub_gpu.cc stub_gpu_defaults.cc)
  funcol_set_build_options(funcol_stub_gpu)
  # Both files define some of the same symbols, and only the linker can choose.
  set_target_properties(funcol_stub_gpu PROPERTIES UNITY_BUILD OFF)
  target_include_directories(funcol_stub_gpu PRIVATE ${PROJECT_SOURCE_DIR}/process_group)
  target_link_libraries(funcol_stub_gpu PRIVATE funcol_cuda_headers absl::statusor)
  add_dependencies(bench_programs funcol_stub_gpu)
endif()

# `run` compiles mpi_worker.cc for each MPI that it installs. This target is only for clang-tidy.
find_path(FUNCOL_MPI_INCLUDE_DIR mpi.h PATH_SUFFIXES mpich openmpi)
if(FUNCOL_MPI_INCLUDE_DIR)
  add_library(mpi_worker OBJECT EXCLUDE_FROM_ALL mpi_worker.cc)
  funcol_set_build_options(mpi_worker)
  target_include_directories(mpi_worker PRIVATE ../..)
  target_include_directories(mpi_worker SYSTEM PRIVATE ${FUNCOL_MPI_INCLUDE_DIR})
endif()
