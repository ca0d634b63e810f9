add_library(matmul_test_objects OBJECT agreement_test.cc float8_test.cc model.cc mxfp8_test.cc
                                       plain_test.cc sharded_test.cc sizes_test.cc)
funcol_set_test_options(matmul_test_objects)
target_link_libraries(matmul_test_objects PRIVATE funcol_test_ranks funcol_matmul_objects)

set(libraries matmul_test_objects funcol_test_ranks funcol_matmul_objects)
funcol_add_test(matmul_test SOURCES host_test.cc LIBRARIES ${libraries} funcol_matmul_libraries)
target_include_directories(matmul_test PRIVATE ${PROJECT_SOURCE_DIR}/matmul)
# As on a processor with no bfloat16 instructions, and with more threads than most shapes divide by.
add_test(NAME matmul_avx2 COMMAND matmul_test --warn NoAssertions [ranks1])
set_tests_properties(matmul_avx2 PROPERTIES TIMEOUT 600
                     ENVIRONMENT "DNNL_MAX_CPU_ISA=AVX2;OMP_NUM_THREADS=3;OMP_WAIT_POLICY=passive")

if(NOT FUNCOL_HAS_NCCL)
  return()
endif()

target_sources(matmul_test PRIVATE codes_test.cc)
target_link_libraries(matmul_test PRIVATE funcol_cuda_headers)

if(FUNCOL_CUBLAS_INCLUDE_DIR)
  # The same tests without the host's libraries, which are also too large for the GPU bundle.
  add_executable(cublas_test gpu_test.cc no_host_blas.cc)
  funcol_set_test_options(cublas_test)
  target_link_libraries(cublas_test PRIVATE ${libraries} funcol_test_gpu)
  target_include_directories(cublas_test PRIVATE ${PROJECT_SOURCE_DIR}/matmul)
  add_dependencies(cublas_test funcol_simulator)
  if(TARGET gpu_bundle_programs)
    add_dependencies(gpu_bundle_programs cublas_test)
  endif()

  foreach(name matmul_sim matmul_gpu)
    add_test(NAME ${name} COMMAND cublas_test --warn NoAssertions)
    set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT FUNCOL_TEST_BACKEND=nccl)
  endforeach()
  funcol_use_simulator(matmul_sim ENVIRONMENT FUNCOL_SIM_DEVICES=4)
  set_tests_properties(matmul_gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RESOURCE_LOCK gpus)
endif()
