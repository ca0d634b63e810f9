# The real libnccl on the simulator's CUDA, for tests alone: see docs/real-nccl.md.
find_library(FUNCOL_REAL_NCCL NAMES libnccl.so.2
             HINTS ${FUNCOL_NCCL_INCLUDE_DIR}/../lib ${CUDAToolkit_LIBRARY_DIR}
             DOC "The NCCL that the tests labelled nccl-real run on")

funcol_add_simulator_objects(funcol_real_nccl_objects
  communicators.cc cuda_memory.cc cuda_runtime.cc launches.cc nvml.cc real_library.cc remote_ranks.cc
  sockets.cc)
add_library(funcol_real_nccl SHARED)
funcol_set_build_options(funcol_real_nccl)
target_link_libraries(funcol_real_nccl PRIVATE funcol_real_nccl_objects ${CMAKE_DL_LIBS})
funcol_link_simulated_gpu(funcol_real_nccl)
# NCCL loads NVML by this name, and so finds the harness. Its calls of CUDA stay inside it.
set_target_properties(funcol_real_nccl PROPERTIES NO_SONAME ON)
target_link_options(funcol_real_nccl PRIVATE LINKER:-soname,libnvidia-ml.so.1 LINKER:-Bsymbolic)

if(NOT FUNCOL_BUILD_TOOLS)
  return()
endif()

add_executable(real_nccl_trials trial_program.cc trials.cc)
funcol_set_test_options(real_nccl_trials)
target_include_directories(real_nccl_trials PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(real_nccl_trials PRIVATE funcol_tools)
