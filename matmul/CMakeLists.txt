# The matrix products, in a library of their own so that users of collectives alone link no BLAS.
set(FUNCOL_MATMUL AUTO CACHE STRING "Build funcol::matmul: ON, OFF, or AUTO if it can be built")
if(NOT FUNCOL_MATMUL)
  return()
endif()

set(BLA_VENDOR OpenBLAS)
find_package(BLAS QUIET)
find_path(FUNCOL_CBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas)
find_package(OpenMP QUIET COMPONENTS CXX)
# Debian's CMake package for oneDNN also demands OpenCL's headers.
find_path(FUNCOL_ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.hpp)
find_library(FUNCOL_ONEDNN_LIBRARY dnnl)
funcol_header_version(onednn_version ${FUNCOL_ONEDNN_INCLUDE_DIR}/oneapi/dnnl/dnnl_version.h
                      DNNL_VERSION_MAJOR DNNL_VERSION_MINOR)
funcol_version_problem(missing oneDNN "${FUNCOL_ONEDNN_INCLUDE_DIR}" "${onednn_version}")
if(NOT missing)
  funcol_header_version(openblas_version ${FUNCOL_CBLAS_INCLUDE_DIR}/openblas_config.h OPENBLAS_VERSION)
  funcol_version_problem(missing OpenBLAS "${FUNCOL_CBLAS_INCLUDE_DIR}" "${openblas_version}")
endif()
if(missing)
  string(APPEND missing ". It takes the packages libdnnl-dev and libopenblas-dev.")
elseif(NOT FUNCOL_ONEDNN_LIBRARY)
  set(missing "oneDNN's library was not found")
elseif(NOT BLAS_FOUND)
  set(missing "OpenBLAS's library was not found")
elseif(NOT OpenMP_CXX_FOUND)
  set(missing "OpenMP was not found")
endif()
if(missing)
  funcol_leave_out(FUNCOL_MATMUL funcol::matmul "${missing}")
  return()
endif()

function(funcol_add_matmul_objects target)
  funcol_add_objects(${target} ${ARGN})
  target_include_directories(${target} PUBLIC include)
  target_include_directories(${target} PRIVATE . ${PROJECT_SOURCE_DIR}/process_group ${PROJECT_SOURCE_DIR}/mesh
                                               $<TARGET_PROPERTY:funcol,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(${target} PUBLIC ${FUNCOL_PUBLIC_LIBRARIES})
  # A scale must round alike on every rank, whatever flags the build has.
  target_compile_options(${target} PRIVATE -fno-fast-math -ffp-contract=off)
endfunction()

funcol_add_matmul_objects(
  funcol_matmul_objects
  float8.cc
  host/loops.cc
  host/parallel.cc
  host/passes.cc
  host/products.cc
  local_pass.cc
  local_product.cc
  matmul.cc
  multiplication.cc
  mxfp8.cc
  mxfp8_layout.cc
  quantization.cc
  scaled_product.cc
  sharding.cc)
funcol_check_includes(funcol_matmul_objects USES mesh EXCEPT runtime)
target_compile_options(funcol_matmul_objects PRIVATE ${OpenMP_CXX_FLAGS})
target_link_libraries(funcol_matmul_objects PUBLIC ${OpenMP_CXX_LIBRARIES} ${CMAKE_DL_LIBS})

# The vector loops are a unit for each instruction set. Only their sums fuse a multiply and an add.
function(funcol_compile_loops source)
  set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                              COMPILE_OPTIONS "-O3;-ffp-contract=fast;-fno-trapping-math;${ARGN}")
endfunction()
funcol_compile_loops(host/loops.cc)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(funcol_matmul_objects PRIVATE host/loops_avx2.cc host/loops_avx512.cc)
  funcol_compile_loops(host/loops_avx2.cc -mavx2 -mfma -mf16c)
  funcol_compile_loops(host/loops_avx512.cc -mavx512bw -mfma)
endif()

# Apart, since the GPU bundle has no room for these libraries.
funcol_add_matmul_objects(funcol_matmul_libraries host/libraries.cc)
target_include_directories(funcol_matmul_libraries SYSTEM PRIVATE ${FUNCOL_CBLAS_INCLUDE_DIR}
                                                                  ${FUNCOL_ONEDNN_INCLUDE_DIR})
target_link_libraries(funcol_matmul_libraries PUBLIC ${FUNCOL_ONEDNN_LIBRARY} ${BLAS_LIBRARIES})

# Only cuBLAS's headers are used: it is loaded at run time.
if(FUNCOL_HAS_NCCL)
  find_path(FUNCOL_CUBLAS_INCLUDE_DIR cublas_api.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(FUNCOL_HAS_NCCL AND FUNCOL_CUBLAS_INCLUDE_DIR)
  target_sources(funcol_matmul_objects PRIVATE gpu/cublas.cc gpu/cublas_api.cc gpu/launch.cc)
  target_include_directories(funcol_matmul_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS}
                                                                  ${FUNCOL_CUBLAS_INCLUDE_DIR})
  funcol_add_kernel_image(funcol_pass_image gpu/pass_kernels.cu)
  target_link_libraries(funcol_matmul_objects INTERFACE $<TARGET_OBJECTS:funcol_pass_image>)
  add_dependencies(funcol_matmul_objects funcol_pass_image)
  set(kernels $<TARGET_OBJECTS:funcol_pass_image>)
else()
  target_sources(funcol_matmul_objects PRIVATE gpu/absent.cc)
  set(kernels "")
endif()

add_library(funcol_matmul $<TARGET_OBJECTS:funcol_matmul_objects>
                          $<TARGET_OBJECTS:funcol_matmul_libraries> ${kernels})
add_library(funcol::matmul ALIAS funcol_matmul)
funcol_set_library_options(funcol_matmul)
set_target_properties(funcol_matmul PROPERTIES EXPORT_NAME matmul)
funcol_add_public_headers(funcol_matmul)
target_link_libraries(funcol_matmul PUBLIC funcol PRIVATE ${FUNCOL_ONEDNN_LIBRARY} BLAS::BLAS
                                                          OpenMP::OpenMP_CXX absl::strings ${CMAKE_DL_LIBS})
if(BUILD_SHARED_LIBS)
  # libfuncol hides its own copy of these helpers.
  target_sources(funcol_matmul PRIVATE ../process_group/base/fork.cc ../process_group/base/status.cc)
  target_include_directories(funcol_matmul PRIVATE ../process_group)
  funcol_set_build_options(funcol_matmul)
  set_property(TARGET funcol_matmul APPEND PROPERTY INSTALL_RPATH $ORIGIN)
endif()
