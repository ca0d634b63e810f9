# How funcol's own targets are built. Nothing here reaches a project that includes funcol.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()
# What is installed goes on finding dependencies that lie outside the system's folders.
if(NOT DEFINED CMAKE_INSTALL_RPATH_USE_LINK_PATH)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()

set(FUNCOL_PUBLIC_LIBRARIES absl::function_ref absl::span absl::status
                            absl::statusor absl::time)
set(FUNCOL_PRIVATE_LIBRARIES absl::cord absl::inlined_vector absl::strings spdlog::spdlog Threads::Threads
                             OpenSSL::Crypto ${CMAKE_DL_LIBS})

function(funcol_set_build_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wnon-virtual-dtor
                                           $<$<BOOL:${FUNCOL_WARNINGS_AS_ERRORS}>:-Werror>)
  if(FUNCOL_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=${FUNCOL_SANITIZE}
                                             -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_link_options(${target} PRIVATE -fsanitize=${FUNCOL_SANITIZE})
  endif()
endfunction()

# Gives a target's loops the optimisation `level`, whatever the build's own is. Not with
# UndefinedBehaviorSanitizer, whose checks stop loops from vectorising and take minutes to optimise.
function(funcol_optimise target level)
  if(NOT FUNCOL_SANITIZE MATCHES undefined)
    target_compile_options(${target} PRIVATE ${level})
  endif()
endfunction()

# Objects for a static or a shared library.
function(funcol_add_objects target)
  add_library(${target} OBJECT ${ARGN})
  funcol_set_build_options(${target})
  # exports.map says what a shared library shows, whatever the enclosing project's preset.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON
                        CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN ON)
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
endfunction()

# Makes `target` fail to build if a file of this folder includes a header of a layer that is not among
# USES or below them. The layers in EXCEPT may be reached only through other layers' headers.
function(funcol_check_includes target)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;EXCEPT")
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(allowed ${folder}/)
  foreach(used IN LISTS layer_USES)
    get_target_property(below funcol_${used}_layer FUNCOL_ALLOWED_FOLDERS)
    list(PREPEND allowed ${below})
  endforeach()
  list(REMOVE_DUPLICATES allowed)
  foreach(hidden IN LISTS layer_EXCEPT)
    list(REMOVE_ITEM allowed process_group/${hidden}/)
  endforeach()
  set_target_properties(${target} PROPERTIES FUNCOL_ALLOWED_FOLDERS "${allowed}")
  if(NOT PROJECT_IS_TOP_LEVEL)
    return()
  endif()

  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/CheckIncludes.cmake)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS *.h *.cc *.cu)
  add_custom_command(
    OUTPUT includes.checked
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DFOLDER=${folder}/ "-DALLOWED=${allowed}" -P ${script}
    COMMAND ${CMAKE_COMMAND} -E touch includes.checked
    DEPENDS ${script} ${files}
    COMMENT "Checking the includes of ${folder}/"
    VERBATIM)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/includes.checked)
endfunction()

# One layer of the library, as the target funcol_NAME_layer. USES names the layers below it.
function(funcol_add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;EXCEPT;SOURCES")
  set(target funcol_${name}_layer)
  funcol_add_objects(${target} ${layer_SOURCES})
  funcol_check_includes(${target} USES ${layer_USES} EXCEPT ${layer_EXCEPT})
  list(TRANSFORM layer_USES REPLACE ".+" "funcol_\\0_layer")
  target_link_libraries(${target} PUBLIC ${layer_USES} ${FUNCOL_PUBLIC_LIBRARIES}
                                         ${FUNCOL_PRIVATE_LIBRARIES})
  target_sources(funcol PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

# Gives the headers in this folder's include/ to whatever links `library`, and installs them.
function(funcol_add_public_headers library)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  if(FUNCOL_INSTALL)
    install(DIRECTORY include/ TYPE INCLUDE)
  endif()
endfunction()

# For a library that users link.
function(funcol_set_library_options target)
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "SHARED_LIBRARY")
    set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
    set_target_properties(${target} PROPERTIES VERSION ${PROJECT_VERSION} LINK_DEPENDS ${exports}
                          SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
    # Its threads and handlers may outlive a dlclose, so it is never unloaded.
    target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
  endif()
endfunction()

# The objects of the library `original`, as a library of another type that is not installed.
function(funcol_relink target type original)
  get_target_property(objects ${original} SOURCES)
  get_target_property(libraries ${original} LINK_LIBRARIES)
  get_target_property(includes ${original} INTERFACE_INCLUDE_DIRECTORIES)
  add_library(${target} ${type} EXCLUDE_FROM_ALL ${objects})
  funcol_set_library_options(${target})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC ${includes})
  target_link_libraries(${target} PUBLIC ${libraries})
endfunction()
