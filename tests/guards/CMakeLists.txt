funcol_add_test(
  guards_test USES_COMMAND
  SOURCES adversity_test.cc guarded_job.cc refusal_test.cc
  LIBRARIES funcol_test_ranks)
funcol_test_judges_times(guards_test)
funcol_add_skippable_test(guards_root guards_test root)
funcol_add_skippable_test(guards_ipv6 guards_test ipv6)

# The support library has Catch2's main, so this takes only the sources that it needs.
add_executable(guarded_rank census.cc guarded_rank.cc scarcity.cc ../support/array.cc
                            ../support/checks.cc ../support/platform.cc)
funcol_set_test_options(guarded_rank)
target_include_directories(guarded_rank PRIVATE .. ${PROJECT_SOURCE_DIR}/process_group)
target_link_libraries(guarded_rank PRIVATE funcol_with_internals ${FUNCOL_PRIVATE_LIBRARIES}
                                           ${CMAKE_DL_LIBS})
add_dependencies(guards_test guarded_rank)
target_compile_definitions(guards_test PRIVATE GUARDED_RANK="$<TARGET_FILE:guarded_rank>")
