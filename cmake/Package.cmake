# What `cmake --install` adds to each layer's headers: the library, and a package for
# find_package(funcol). Every path in them is relative, so an installed prefix can be moved.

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
write_basic_package_version_file(funcolConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/funcolConfig.cmake ${PROJECT_BINARY_DIR}/funcolConfigVersion.cmake
        DESTINATION ${package_directory})

if(BUILD_SHARED_LIBS AND TARGET funcol_command)
  file(RELATIVE_PATH command_to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET funcol_command APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${command_to_library}")
endif()
