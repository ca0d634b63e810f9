add_library(funcol_test_gpu STATIC calls.cc gpu.cc)
funcol_set_build_options(funcol_test_gpu)
target_link_libraries(funcol_test_gpu PUBLIC funcol_test_ranks funcol_cuda_headers)

# The same tests run on the simulator, with ranks as threads, and on the real NCCL and on GPUs, with
# ranks as processes.
add_executable(
  gpu_test
  any_shape_test.cc
  checks_test.cc
  connections_test.cc
  copy_from_test.cc
  counts_test.cc
  current_stream_test.cc
  divisors_test.cc
  dlpack_test.cc
  gpu_ranks.cc
  groups_test.cc
  held_test.cc
  injected_test.cc
  kernels_test.cc
  memory_test.cc
  missing_test.cc
  same_stream_test.cc
  streams_test.cc
  teardown_test.cc
  transpose_access_test.cc)
funcol_set_test_options(gpu_test)
target_link_libraries(gpu_test PRIVATE funcol_test_gpu)
add_dependencies(gpu_test funcol_simulator funcol_simulator_old)

set(anywhere "[streams],[memory],[dlpack],[groups],[graphs],[failures]")

# Runs the test cases that TAGS selects. Further arguments go to funcol_use_simulator.
function(add_simulated_test name tags)
  add_test(NAME sim_${name} COMMAND gpu_test --warn NoAssertions ${tags})
  set_tests_properties(sim_${name} PROPERTIES TIMEOUT 600 FAIL_REGULAR_EXPRESSION ${no_match})
  funcol_use_simulator(sim_${name} ${ARGN})
endfunction()

set(all_modes "${anywhere},[held],[counts],[faults]")
add_simulated_test(2_ranks_early ${all_modes} ENVIRONMENT FUNCOL_SIM_DEVICES=2 FUNCOL_SIM_FINISH=early)
add_simulated_test(3_ranks_one_kernel ${all_modes} ENVIRONMENT FUNCOL_SIM_DEVICES=3
                   FUNCOL_SIM_ONE_KERNEL=1 FUNCOL_SIM_FINISH=late)
add_simulated_test(4_ranks ${all_modes} ENVIRONMENT FUNCOL_SIM_DEVICES=4)
set_property(TEST sim_4_ranks APPEND PROPERTY LABELS concurrent)
add_dependencies(concurrent_tests gpu_test)
add_simulated_test(non_blocking ${all_modes} ENVIRONMENT FUNCOL_SIM_DEVICES=3 NCCL_COMM_BLOCKING=0)
add_simulated_test(old_nccl ${all_modes} OLD ENVIRONMENT FUNCOL_SIM_DEVICES=3)
if(FUNCOL_HAS_NET)
  add_simulated_test(hosts "-#;[#checks_test]" ENVIRONMENT FUNCOL_SIM_DEVICES=3 FUNCOL_RANKS_PER_HOST=2)
endif()
add_simulated_test(injected_failures [injected] ENVIRONMENT FUNCOL_SIM_DEVICES=2)
add_simulated_test(lingering_rank [lingering] ENVIRONMENT FUNCOL_SIM_DEVICES=2)
add_simulated_test(kernels [kernels])
add_simulated_test(exit [exit] ENVIRONMENT FUNCOL_SIM_DEVICES=2)
foreach(missing driver gpu nccl)
  add_simulated_test(no_${missing} [no-${missing}])
endforeach()

# The PTX can always be read, and the machine code where the toolkit has its disassembler.
set(compiled ${PROJECT_BINARY_DIR}/process_group/nccl/kernels)
set(read_code -P ${CMAKE_CURRENT_SOURCE_DIR}/kernel_code_test.cmake)
add_test(NAME kernel_code_ptx COMMAND ${CMAKE_COMMAND} -DPTX=${compiled}.ptx ${read_code})
set_tests_properties(kernel_code_ptx PROPERTIES TIMEOUT 300)
foreach(architecture IN LISTS FUNCOL_CUDA_ARCHITECTURES)
  if(NOT architecture MATCHES "-virtual$")
    add_test(NAME kernel_code_sm_${architecture}
             COMMAND ${CMAKE_COMMAND} -DFATBIN=${compiled}.fatbin -DARCHITECTURE=${architecture}
                     -DTOOLKIT=${CUDAToolkit_BIN_DIR} ${read_code})
    set_tests_properties(kernel_code_sm_${architecture} PROPERTIES TIMEOUT 300
                                                                   SKIP_REGULAR_EXPRESSION "Skipped: ")
  endif()
endforeach()

if(FUNCOL_BUILD_TOOLS)
  foreach(ranks 2 4)
    add_test(NAME gpu_${ranks}_ranks
             COMMAND ${PROJECT_SOURCE_DIR}/tools/gpu/on-gpus $<TARGET_FILE:funcol_command> ${ranks}
                     $<TARGET_FILE:gpu_test> ${anywhere})
    set_tests_properties(gpu_${ranks}_ranks PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 600
                                                       RESOURCE_LOCK gpus FAIL_REGULAR_EXPRESSION ${no_match})
  endforeach()
  add_test(NAME gpu_kernels COMMAND ${PROJECT_SOURCE_DIR}/tools/gpu/on-gpus
                                    $<TARGET_FILE:funcol_command> 1 $<TARGET_FILE:gpu_test> [kernels])
  set_tests_properties(gpu_kernels PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 600
                                              RESOURCE_LOCK gpus FAIL_REGULAR_EXPRESSION ${no_match})
  add_custom_target(gpu_bundle_programs)
  add_dependencies(gpu_bundle_programs funcol_command gpu_test)
endif()
