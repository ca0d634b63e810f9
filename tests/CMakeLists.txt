add_library(funcol_test_support STATIC support/catch_main.cc support/clock.cc support/platform.cc
                                       support/subprocess.cc support/temporary_directory.cc)
funcol_set_build_options(funcol_test_support)
target_compile_options(funcol_test_support PRIVATE -O0)
set_source_files_properties(support/catch_main.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(funcol_test_support PUBLIC . ${PROJECT_SOURCE_DIR}/process_group)
target_link_libraries(funcol_test_support PUBLIC funcol_with_internals ${FUNCOL_PRIVATE_LIBRARIES}
                                                 Catch2::Catch2)
if(FUNCOL_SANITIZE MATCHES thread)
  target_sources(funcol_test_support PRIVATE support/status_release.cc)
  target_link_options(funcol_test_support PUBLIC LINKER:--wrap=_ZN4absl7debian36Status15UnrefNonInlinedEm)
endif()
if(FUNCOL_HAS_NCCL)
  target_link_libraries(funcol_test_support PRIVATE funcol_cuda_headers)
  set_property(SOURCE support/platform.cc PROPERTY COMPILE_DEFINITIONS FUNCOL_TEST_HAS_NCCL)
endif()

# Ranks as threads, and a serial model for their results. Optimised, since it walks every element.
add_library(funcol_test_ranks STATIC support/array.cc support/checks.cc support/every_collective.cc
                                     support/ranks.cc support/simulation.cc)
funcol_set_build_options(funcol_test_ranks)
target_link_libraries(funcol_test_ranks PUBLIC funcol_test_support ${CMAKE_DL_LIBS})
if(CMAKE_CROSSCOMPILING_EMULATOR)
  target_compile_definitions(funcol_test_ranks INTERFACE FUNCOL_TEST_EMULATED)
endif()

# What the sanitizer builds need, and no more.
add_custom_target(concurrent_tests)

# Catch2 version 2 only prints this for a tag that selects nothing, and exits with 0.
set(no_match "No test cases matched")

function(funcol_set_test_options name)
  funcol_set_build_options(${name})
  # Tests spend their time in the library, and optimising them doubles the build's.
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

# A Catch2 program that ctest runs as one test, under a deadline. With USES_COMMAND, its sources see
# FUNCOL_COMMAND, the path of the built command.
function(funcol_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "USES_COMMAND" "" "SOURCES;LIBRARIES;LABELS")
  add_executable(${name} ${test_SOURCES})
  funcol_set_test_options(${name})
  target_link_libraries(${name} PRIVATE funcol_test_support ${test_LIBRARIES})
  if(test_USES_COMMAND)
    add_dependencies(${name} funcol_command)
    target_compile_definitions(${name} PRIVATE FUNCOL_COMMAND="$<TARGET_FILE:funcol_command>")
  endif()
  add_test(NAME ${name} COMMAND ${name} --warn NoAssertions)
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 LABELS "${test_LABELS}")
  if("concurrent" IN_LIST test_LABELS)
    add_dependencies(concurrent_tests ${name})
  endif()
endfunction()

# The ctest test `name`: the hidden cases of `program` with the tag [.TAG]. Those need something of
# the machine, and call skip() without it.
function(funcol_add_skippable_test name program tag)
  add_test(NAME ${name} COMMAND ${program} --warn NoAssertions [${tag}])
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77
                                          FAIL_REGULAR_EXPRESSION ${no_match})
endfunction()

# For tests that fail if a rank is slow. Of the 4 tests that `tools/dev` runs at once on two cores,
# only one then runs beside such a test.
function(funcol_test_judges_times)
  set_tests_properties(${ARGN} PROPERTIES PROCESSORS 3)
endfunction()

# Leaves tests to `tools/dev release-check`. Only for a slow variant of a test that CI runs.
function(funcol_test_at_release_only)
  set_property(TEST ${ARGN} APPEND PROPERTY LABELS release)
endfunction()

if(FUNCOL_HAS_NCCL)
  add_subdirectory(simulator)
  add_subdirectory(gpu)
  add_subdirectory(real_nccl)
endif()
add_subdirectory(internals)
add_subdirectory(store)
add_subdirectory(library)
add_subdirectory(shm)
add_subdirectory(mesh)
if(TARGET funcol_matmul)
  add_subdirectory(matmul)
endif()
if(FUNCOL_HAS_NET)
  add_subdirectory(network)
endif()
if(FUNCOL_TORCH_PREFIX)
  add_subdirectory(torch)
endif()
if(FUNCOL_BUILD_TOOLS)
  add_subdirectory(launch)
  add_subdirectory(checkpoint)
  add_subdirectory(cases)
  add_subdirectory(stress)
  add_subdirectory(bench)
  add_subdirectory(doctor)
  add_subdirectory(trace)
  add_subdirectory(guards)
  add_subdirectory(faults)
  add_subdirectory(fuzz)
  add_subdirectory(compatibility)
  add_subdirectory(docs)
  add_subdirectory(package)
endif()
