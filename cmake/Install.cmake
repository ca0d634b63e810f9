# What `cmake --install` adds to each layer's headers: the libraries, the command, and files for
# find_package and pkg-config. Every path in them is relative, so an installed prefix can be moved.

include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/funcol)
get_target_property(FUNCOL_LIBRARY_TYPE funcol TYPE)

install(TARGETS funcol EXPORT funcolTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT funcolTargets NAMESPACE funcol:: DESTINATION ${package_directory})
if(TARGET funcol_matmul)
  install(TARGETS funcol_matmul EXPORT funcolMatmulTargets)
  install(EXPORT funcolMatmulTargets NAMESPACE funcol:: DESTINATION ${package_directory})
endif()

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/funcolConfig.cmake.in funcolConfig.cmake
                              INSTALL_DESTINATION ${package_directory})
# Source that builds with one release builds with all later ones.
write_basic_package_version_file(funcolConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/funcolConfig.cmake ${PROJECT_BINARY_DIR}/funcolConfigVersion.cmake
        DESTINATION ${package_directory})

if(TARGET funcol_command)
  install(TARGETS funcol_command)
endif()

# `private_requires` and `private_libs` are what a program must link too, if the library is static.
function(funcol_install_pc name description requires libs private_requires private_libs)
  if(FUNCOL_LIBRARY_TYPE STREQUAL "STATIC_LIBRARY")
    string(APPEND requires " ${private_requires}")
    string(APPEND libs " ${private_libs}")
  endif()
  set(folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
  file(RELATIVE_PATH to_includes ${folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/funcol.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

string(REPLACE "::" "_" modules "${FUNCOL_PUBLIC_LIBRARIES}")
list(JOIN modules " " modules)
funcol_install_pc(funcol "${PROJECT_DESCRIPTION}" "${modules}" -lfuncol
                  "absl_inlined_vector absl_strings spdlog libcrypto" "-pthread -ldl")
if(TARGET funcol_matmul)
  funcol_install_pc(funcol-matmul "Sharded and low-precision matrix products for funcol"
                    "funcol = ${PROJECT_VERSION}" -lfuncol_matmul openblas "-ldnnl -fopenmp")
endif()
