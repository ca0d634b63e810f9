# The matrix products, in a library of their own so that users of collectives alone link no BLAS.
set(FUNCOL_MATMUL AUTO CACHE STRING "Build funcol::matmul: ON, OFF, or AUTO if it can be built")
if(NOT FUNCOL_MATMUL)
  return()
endif()

set(BLA_VENDOR OpenBLAS)
find_package(BLAS QUIET)
find_path(FUNCOL_CBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas)
if(NOT BLAS_FOUND OR NOT FUNCOL_CBLAS_INCLUDE_DIR)
  if(NOT FUNCOL_MATMUL STREQUAL "AUTO")
    message(FATAL_ERROR "funcol: cannot build funcol::matmul, since OpenBLAS was not found")
  endif()
  message(NOTICE "funcol: building without funcol::matmul, since OpenBLAS was not found")
  return()
endif()

funcol_add_objects(funcol_matmul_objects float8.cc host_gemm.cc matmul.cc multiplication.cc mxfp8.cc
                   plain_product.cc sharding.cc)
funcol_check_includes(funcol_matmul_objects USES mesh EXCEPT runtime)
target_include_directories(funcol_matmul_objects PUBLIC include)
# A scale must round alike on every rank, whatever flags the build has.
target_compile_options(funcol_matmul_objects PRIVATE -fno-fast-math -ffp-contract=off)
target_include_directories(funcol_matmul_objects PRIVATE ${PROJECT_SOURCE_DIR}/process_group ${PROJECT_SOURCE_DIR}/mesh
                                                         $<TARGET_PROPERTY:funcol,INTERFACE_INCLUDE_DIRECTORIES>)
target_include_directories(funcol_matmul_objects SYSTEM PRIVATE ${FUNCOL_CBLAS_INCLUDE_DIR})
target_link_libraries(funcol_matmul_objects PUBLIC ${FUNCOL_PUBLIC_LIBRARIES} ${BLAS_LIBRARIES} ${CMAKE_DL_LIBS})

add_library(funcol_matmul $<TARGET_OBJECTS:funcol_matmul_objects>)
add_library(funcol::matmul ALIAS funcol_matmul)
funcol_set_library_options(funcol_matmul)
set_target_properties(funcol_matmul PROPERTIES EXPORT_NAME matmul)
funcol_add_public_headers(funcol_matmul)
target_link_libraries(funcol_matmul PUBLIC funcol PRIVATE BLAS::BLAS absl::strings ${CMAKE_DL_LIBS})
if(BUILD_SHARED_LIBS)
  # libfuncol hides its own copy of these helpers.
  target_sources(funcol_matmul PRIVATE ../process_group/base/fork.cc ../process_group/base/status.cc)
  target_include_directories(funcol_matmul PRIVATE ../process_group)
  funcol_set_build_options(funcol_matmul)
  set_property(TARGET funcol_matmul APPEND PROPERTY INSTALL_RPATH $ORIGIN)
endif()

# Only cuBLAS's header is used: it is loaded at run time.
if(FUNCOL_HAS_NCCL)
  find_path(FUNCOL_CUBLAS_INCLUDE_DIR cublas_api.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(FUNCOL_HAS_NCCL AND FUNCOL_CUBLAS_INCLUDE_DIR)
  target_sources(funcol_matmul_objects PRIVATE cublas_gemm.cc)
  target_include_directories(funcol_matmul_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS}
                                                                  ${FUNCOL_CUBLAS_INCLUDE_DIR})
else()
  target_sources(funcol_matmul_objects PRIVATE no_cublas.cc)
endif()
