add_executable(speed_bench EXCLUDE_FROM_ALL against_mpi.cc main.cc own_ratios.cc)
funcol_set_build_options(speed_bench)
target_link_libraries(speed_bench PRIVATE funcol_tools)

# `run` compiles mpi_peer.cc with each MPI's own compiler. The target is only for clang-tidy.
find_path(FUNCOL_MPI_INCLUDE_DIR mpi.h PATH_SUFFIXES mpich openmpi)
if(FUNCOL_MPI_INCLUDE_DIR)
  add_library(speed_bench_peer OBJECT EXCLUDE_FROM_ALL mpi_peer.cc)
  funcol_set_build_options(speed_bench_peer)
  target_compile_features(speed_bench_peer PRIVATE cxx_std_20)
  target_include_directories(speed_bench_peer PRIVATE ../..)
  target_include_directories(speed_bench_peer SYSTEM PRIVATE ${FUNCOL_MPI_INCLUDE_DIR})
endif()
