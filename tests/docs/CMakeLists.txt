file(GLOB_RECURSE pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)

add_test(NAME docs_test COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -P
                                ${CMAKE_CURRENT_SOURCE_DIR}/docs_test.cmake)
set_tests_properties(docs_test PROPERTIES TIMEOUT 300)

# The snippets of the pages in ARGN must compile. package_test builds and runs the README's.
function(add_snippets target)
  add_custom_command(
    OUTPUT ${target}.cc
    COMMAND ${CMAKE_COMMAND} "-DPAGES=${ARGN}" -DOUTPUT=${target}.cc -P ${CMAKE_CURRENT_SOURCE_DIR}/snippets.cmake
    DEPENDS ${ARGN} snippets.cmake
    VERBATIM)
  add_library(${target} OBJECT ${target}.cc)
  funcol_set_test_options(${target})
  # A snippet declares what its reader would go on to use, and may hide a name of the context.
  target_compile_options(${target} PRIVATE -Wno-shadow -Wno-unused-variable)
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
  target_include_directories(${target} PRIVATE .)
  target_link_libraries(${target} PRIVATE funcol::funcol)
endfunction()

set(torch_page ${PROJECT_SOURCE_DIR}/docs/pytorch.md)
set(tutorial_page ${PROJECT_SOURCE_DIR}/docs/tutorial.md)
list(REMOVE_ITEM pages ${torch_page} ${tutorial_page})
if(TARGET funcol_matmul)
  add_snippets(doc_snippets ${pages})
  target_link_libraries(doc_snippets PRIVATE funcol::matmul)
else()
  list(FILTER pages EXCLUDE REGEX "/matmul\\.md$")
  add_snippets(doc_snippets ${pages})
endif()

if(TARGET torch_test)
  add_snippets(torch_snippets ${torch_page})
  funcol_use_torch_headers(torch_snippets FOLDERS ATen c10 torch FROM ${FUNCOL_TORCH_PREFIX}/include)
  target_compile_definitions(torch_snippets PRIVATE WITH_TORCH)
  add_dependencies(torch_test torch_snippets)
endif()

if(TARGET funcol_matmul AND FUNCOL_BUILD_TOOLS)
  add_custom_command(
    OUTPUT tutorial.cc
    COMMAND ${CMAKE_COMMAND} -DPAGES=${tutorial_page} -DOUTPUT=tutorial.cc -DWHOLE_PROGRAM=ON -P
            ${CMAKE_CURRENT_SOURCE_DIR}/snippets.cmake
    DEPENDS ${tutorial_page} snippets.cmake
    VERBATIM)
  add_executable(tutorial tutorial.cc)
  funcol_set_test_options(tutorial)
  set_target_properties(tutorial PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
  target_link_libraries(tutorial PRIVATE funcol::matmul)
  add_test(NAME tutorial_test
           COMMAND ${CMAKE_COMMAND} -DPAGE=${tutorial_page} -DFUNCOL=$<TARGET_FILE:funcol_command>
                   -DPROGRAM=$<TARGET_FILE:tutorial> -P ${CMAKE_CURRENT_SOURCE_DIR}/tutorial_test.cmake)
  set_tests_properties(tutorial_test PROPERTIES TIMEOUT 300)
endif()
