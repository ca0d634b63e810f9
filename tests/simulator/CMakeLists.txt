# A CPU simulator of the CUDA driver and NCCL, for tests alone: see docs/simulator.md.
add_library(funcol_simulator_core OBJECT
  control.cc cuda_devices.cc cuda_graphs.cc cuda_kernels.cc cuda_streams.cc deadlock.cc
  device_memory.cc machine.cc nccl_arithmetic.cc nccl_calls.cc nccl_communicators.cc nccl_groups.cc
  nccl_rounds.cc scheduler.cc)
funcol_set_build_options(funcol_simulator_core)
set_target_properties(funcol_simulator_core PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(funcol_simulator_core PUBLIC -O2 -fno-semantic-interposition)
target_include_directories(funcol_simulator_core PRIVATE
  ${PROJECT_SOURCE_DIR}/process_group ${PROJECT_SOURCE_DIR}/process_group/include)
target_link_libraries(funcol_simulator_core PUBLIC funcol_cuda_headers Threads::Threads)

if(FUNCOL_CUBLAS_INCLUDE_DIR)
  target_sources(funcol_simulator_core PRIVATE cublas_calls.cc)
  target_include_directories(funcol_simulator_core SYSTEM PRIVATE ${FUNCOL_CUBLAS_INCLUDE_DIR})
endif()

function(funcol_add_simulator target nccl_release)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  add_library(${target} SHARED nccl_release.cc)
  funcol_set_build_options(${target})
  target_compile_definitions(${target} PRIVATE FUNCOL_RELEASE=${nccl_release})
  target_link_libraries(${target} PRIVATE funcol_simulator_core)
  # Its threads never end, so it must not be unloaded.
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports})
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
