# A CPU simulator of the CUDA driver and NCCL, for tests alone: see docs/dev/testing.md.
function(funcol_add_simulator_objects target)
  add_library(${target} OBJECT ${ARGN})
  funcol_set_build_options(${target})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  funcol_optimise(${target} -O2)
  target_compile_options(${target} PUBLIC -fno-semantic-interposition)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/matmul
    ${PROJECT_SOURCE_DIR}/process_group ${PROJECT_SOURCE_DIR}/process_group/include)
  target_link_libraries(${target} PUBLIC funcol_cuda_headers Threads::Threads)
endfunction()

# The driver, and what NCCL's kernels do. tests/real_nccl runs the real NCCL on these.
funcol_add_simulator_objects(funcol_simulated_gpu
  control.cc cuda_devices.cc cuda_graphs.cc cuda_kernels.cc cuda_streams.cc deadlock.cc
  device_memory.cc machine.cc nccl_arithmetic.cc nccl_buffers.cc nccl_rounds.cc scheduler.cc)
if(FUNCOL_CUBLAS_INCLUDE_DIR)
  target_sources(funcol_simulated_gpu PRIVATE cublas_calls.cc cublas_lt_calls.cc)
  target_include_directories(funcol_simulated_gpu SYSTEM PRIVATE ${FUNCOL_CUBLAS_INCLUDE_DIR})
endif()
funcol_add_simulator_objects(funcol_simulated_nccl nccl_calls.cc nccl_communicators.cc nccl_groups.cc)

function(funcol_link_simulated_gpu target)
  set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  target_link_libraries(${target} PRIVATE funcol_simulated_gpu)
  # Its threads never end, so it must not be unloaded.
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports})
endfunction()

function(funcol_add_simulator target nccl_release)
  add_library(${target} SHARED nccl_release.cc)
  funcol_set_build_options(${target})
  target_compile_definitions(${target} PRIVATE FUNCOL_RELEASE=${nccl_release})
  target_link_libraries(${target} PRIVATE funcol_simulated_nccl)
  funcol_link_simulated_gpu(${target})
endfunction()
funcol_add_simulator(funcol_simulator 22809)
funcol_add_simulator(funcol_simulator_old 22705)

# Runs ctest tests of the calling folder on the simulator, under the label nccl-sim. With OLD, on
# the one that poses as an NCCL before 2.28. ENVIRONMENT adds variables.
function(funcol_use_simulator)
  cmake_parse_arguments(PARSE_ARGV 0 use "OLD" "" "ENVIRONMENT")
  set(library funcol_simulator)
  if(use_OLD)
    set(library funcol_simulator_old)
  endif()
  foreach(test IN LISTS use_UNPARSED_ARGUMENTS)
    set_property(TEST ${test} APPEND PROPERTY LABELS nccl-sim)
    set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT ${use_ENVIRONMENT}
                 FUNCOL_CUDA_LIBRARY=$<TARGET_FILE:${library}>
                 FUNCOL_CUBLAS_LIBRARY=$<TARGET_FILE:${library}>
                 FUNCOL_NCCL_LIBRARY=$<TARGET_FILE:${library}>)
    if(TARGET ${test})
      add_dependencies(${test} ${library})
    endif()
  endforeach()
endfunction()

funcol_add_test(simulator_test SOURCES cuda_test.cc nccl_calls_test.cc nccl_life_test.cc
                LIBRARIES funcol_cuda_headers LABELS concurrent)
target_compile_definitions(simulator_test PRIVATE
  FUNCOL_OLD_SIMULATOR="$<TARGET_FILE:funcol_simulator_old>")
add_dependencies(simulator_test funcol_simulator_old)
funcol_use_simulator(simulator_test ENVIRONMENT FUNCOL_SIM_DEADLOCK_MS=300)
