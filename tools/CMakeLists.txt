# The command without its main, so that tests can link the parts. Each folder adds its sources.
add_library(funcol_tools STATIC)
funcol_set_build_options(funcol_tools)
target_include_directories(funcol_tools PUBLIC .)
# For base/, the helpers that every layer uses.
target_include_directories(funcol_tools PUBLIC ${PROJECT_SOURCE_DIR}/process_group)
target_link_libraries(funcol_tools PUBLIC funcol_with_internals ${FUNCOL_PRIVATE_LIBRARIES} CLI11::CLI11
                                          nlohmann_json::nlohmann_json)

add_subdirectory(common)
add_subdirectory(launch)
add_subdirectory(workload)
add_subdirectory(replay)
add_subdirectory(stress)
add_subdirectory(bench)
add_subdirectory(doctor)
add_subdirectory(trace)
add_subdirectory(faults)

add_executable(funcol_command main.cc)
funcol_set_build_options(funcol_command)
set_target_properties(funcol_command PROPERTIES OUTPUT_NAME funcol)
target_compile_definitions(funcol_command PRIVATE FUNCOL_VERSION="${PROJECT_VERSION}")
target_link_libraries(funcol_command PRIVATE funcol_tools)

# Called by the name of one of nccl-tests' programs, the command acts as that program. The links are
# installed outside bin/, where they would hide the real programs.
file(RELATIVE_PATH installed_command ${CMAKE_INSTALL_FULL_LIBEXECDIR}/funcol
     ${CMAKE_INSTALL_FULL_BINDIR}/funcol)
set(links_to_install ${CMAKE_CURRENT_BINARY_DIR}/links_to_install)
file(MAKE_DIRECTORY ${links_to_install})
foreach(name all_reduce all_gather reduce_scatter alltoall sendrecv broadcast reduce gather scatter)
  add_custom_command(
    TARGET funcol_command POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE_NAME:funcol_command>
            $<TARGET_FILE_DIR:funcol_command>/${name}_perf)
  file(CREATE_LINK ${installed_command} ${links_to_install}/${name}_perf SYMBOLIC)
endforeach()
if(FUNCOL_INSTALL)
  install(DIRECTORY ${links_to_install}/ DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/funcol)
endif()

# These are mostly parsing and reports, which -O3 takes two thirds longer to compile. The library and
# the serial reference keep the build's own level.
foreach(target funcol_tools funcol_command)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()
