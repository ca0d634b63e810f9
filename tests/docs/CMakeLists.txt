file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)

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

set(torch_page ${PROJECT_SOURCE_DIR}/docs/interop.md)
list(REMOVE_ITEM pages ${torch_page})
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
