cmake_minimum_required(VERSION 3.22)

file(STRINGS process_group/include/funcol/version.h version_lines REGEX "^#define")
string(REGEX MATCHALL "[0-9]+" version_numbers "${version_lines}")
list(JOIN version_numbers . version)
project(funcol VERSION ${version} DESCRIPTION "Functional collectives over a device mesh" LANGUAGES CXX)

option(FUNCOL_BUILD_TOOLS "Build the funcol command" ${PROJECT_IS_TOP_LEVEL})
option(FUNCOL_BUILD_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(FUNCOL_INSTALL "Make the rules that install funcol" ${PROJECT_IS_TOP_LEVEL})
option(FUNCOL_WARNINGS_AS_ERRORS "Fail the build on a warning" OFF)
set(FUNCOL_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined")
set(FUNCOL_TORCH_PREFIX "" CACHE PATH "Where libtorch is, to build the test of funcol/torch.h")
set(FUNCOL_PYTHON "" CACHE FILEPATH "A Python with torch, to build the backend for; setup.py sets it")

include(GNUInstallDirs)
include(cmake/Versions.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)
include(cmake/Cuda.cmake)
include(cmake/Net.cmake)
include(cmake/Torch.cmake)

# Most of the time for a file goes to its headers, so each target is one unit, unless
# CMAKE_UNITY_BUILD is given. File-local names must be unique within a target.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
endif()

add_library(funcol)
add_library(funcol::funcol ALIAS funcol)
funcol_set_library_options(funcol)
target_compile_features(funcol PUBLIC cxx_std_20)
target_link_libraries(funcol PUBLIC ${FUNCOL_PUBLIC_LIBRARIES} PRIVATE ${FUNCOL_PRIVATE_LIBRARIES})

add_subdirectory(process_group)
add_subdirectory(funcol)
add_subdirectory(mesh)
add_subdirectory(matmul)

# The command and the tests also use what a shared library hides.
if(BUILD_SHARED_LIBS)
  funcol_relink(funcol_with_internals STATIC funcol)
else()
  add_library(funcol_with_internals ALIAS funcol)
endif()

if(FUNCOL_PYTHON)
  add_subdirectory(python)
endif()
if(FUNCOL_BUILD_TOOLS)
  add_subdirectory(tools)
endif()
if(FUNCOL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()

# What `cmake --install` needs, without the tests.
add_custom_target(funcol_installed)
foreach(target funcol funcol_matmul funcol_command)
  if(TARGET ${target})
    add_dependencies(funcol_installed ${target})
  endif()
endforeach()

if(FUNCOL_INSTALL)
  include(cmake/Install.cmake)
endif()
if(FUNCOL_INSTALL AND PROJECT_IS_TOP_LEVEL)
  include(cmake/Archives.cmake)
endif()
