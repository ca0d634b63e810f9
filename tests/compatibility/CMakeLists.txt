# Each folder has a release's program and stored files. The files never change once it is released,
# and the program only by an upgrade step in CHANGELOG.md. A release that adds to the API or to a
# format adds a folder.

# The program links a shared library in every build, so that the list of exports is always tested.
if(BUILD_SHARED_LIBS)
  set(shared funcol)
  set(shared_matmul funcol_matmul)
else()
  funcol_relink(funcol_shared SHARED funcol)
  funcol_set_build_options(funcol_shared)
  set(shared funcol_shared)
  set(shared_matmul funcol_shared)
  if(TARGET funcol_matmul)
    target_link_libraries(funcol_shared PUBLIC funcol_matmul_objects funcol_matmul_libraries)
  endif()
endif()

add_executable(api_0_1 0.1/collectives.cc 0.1/main.cc 0.1/mesh.cc 0.1/process_group.cc 0.1/tensors.cc)
funcol_set_test_options(api_0_1)
target_link_libraries(api_0_1 PRIVATE ${shared})
set(libraries $<TARGET_FILE:${shared}>)
if(TARGET funcol_matmul)
  target_sources(api_0_1 PRIVATE 0.1/products.cc)
  target_compile_definitions(api_0_1 PRIVATE WITH_PRODUCTS)
  target_link_libraries(api_0_1 PRIVATE ${shared_matmul})
  list(APPEND libraries $<TARGET_FILE:${shared_matmul}>)
  set(matmul_objects $<TARGET_OBJECTS:funcol_matmul_objects>)
endif()

add_executable(api_0_2 0.2/main.cc)
funcol_set_test_options(api_0_2)
target_link_libraries(api_0_2 PRIVATE ${shared})
if(TARGET funcol_matmul)
  target_sources(api_0_2 PRIVATE 0.2/products.cc)
  target_compile_definitions(api_0_2 PRIVATE WITH_PRODUCTS)
  target_link_libraries(api_0_2 PRIVATE ${shared_matmul})
endif()

function(add_compatibility_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

set(here ${CMAKE_CURRENT_SOURCE_DIR})
add_compatibility_test(api_0_1 funcol_command run -n 4 -- $<TARGET_FILE:api_0_1>)
add_compatibility_test(api_0_2 api_0_2)
foreach(release 0.1 0.2)
  string(REPLACE . _ suffix ${release})
  add_compatibility_test(cases_${suffix} funcol_command replay ${here}/${release}/cases.jsonl)
  add_compatibility_test(traces_${suffix} ${CMAKE_COMMAND} -DFUNCOL=$<TARGET_FILE:funcol_command>
                         -DFOLDER=${here}/${release}/traces -P ${here}/traces_test.cmake)
endforeach()
add_compatibility_test(releases_unchanged sha256sum --check --quiet checksums.txt)
set_tests_properties(releases_unchanged PROPERTIES WORKING_DIRECTORY ${here})
add_test(NAME exports_test
         COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DLIBRARIES=${libraries}"
                 "-DOBJECTS=$<TARGET_FILE:funcol_with_internals>;${matmul_objects}"
                 "-DPROGRAMS=$<TARGET_FILE:api_0_1>;$<TARGET_FILE:api_0_2>"
                 -P ${here}/exports_test.cmake)
set_tests_properties(exports_test PROPERTIES TIMEOUT 300)
