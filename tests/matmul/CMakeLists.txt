funcol_add_test(
  matmul_test
  SOURCES float8_test.cc model.cc plain_test.cc sharded_test.cc
  LIBRARIES funcol_test_ranks funcol_matmul_objects)

if(NOT FUNCOL_HAS_NCCL)
  return()
endif()

target_sources(matmul_test PRIVATE codes_test.cc)
target_link_libraries(matmul_test PRIVATE funcol_cuda_headers)

if(FUNCOL_CUBLAS_INCLUDE_DIR)
  foreach(name matmul_sim matmul_gpu)
    add_test(NAME ${name} COMMAND matmul_test --warn NoAssertions)
    set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT FUNCOL_TEST_BACKEND=nccl)
  endforeach()
  add_dependencies(matmul_test funcol_simulator)
  funcol_use_simulator(matmul_sim ENVIRONMENT FUNCOL_SIM_DEVICES=4)
  set_tests_properties(matmul_gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RESOURCE_LOCK gpus)
endif()
