if(FUNCOL_SANITIZE)
  set(consumer_flags -fsanitize=${FUNCOL_SANITIZE})
endif()

# What the scripts need to know. A file, since release-check runs one of them by itself.
file(GENERATE OUTPUT settings.cmake CONTENT "
set(SOURCE_DIR [[${PROJECT_SOURCE_DIR}]])
set(BINARY_DIR [[${PROJECT_BINARY_DIR}]])
set(VERSION ${PROJECT_VERSION})
set(BINDIR [[${CMAKE_INSTALL_BINDIR}]])
set(LIBDIR [[${CMAKE_INSTALL_LIBDIR}]])
set(INCLUDEDIR [[${CMAKE_INSTALL_INCLUDEDIR}]])
set(HAS_MATMUL $<TARGET_EXISTS:funcol_matmul>)
set(GENERATOR [[${CMAKE_GENERATOR}]])
set(COMPILER [[${CMAKE_CXX_COMPILER}]])
set(FLAGS [[${CMAKE_CXX_FLAGS} ${consumer_flags}]])
set(DEPENDENCY_PREFIXES [[${CMAKE_PREFIX_PATH}]])
set(CMAKE_CPACK_COMMAND [[${CMAKE_CPACK_COMMAND}]])
")

set(scripts fetch_test layers_test versions_test)
if(FUNCOL_INSTALL AND PROJECT_IS_TOP_LEVEL)
  list(APPEND scripts package_test)
endif()
foreach(name IN LISTS scripts)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -DSETTINGS=${CMAKE_CURRENT_BINARY_DIR}/settings.cmake
                                -DSCRATCH_DIR=${CMAKE_CURRENT_BINARY_DIR}/${name} -P
                                ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cmake)
  # The cost makes ctest start these long tests early.
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 COST 60 SKIP_REGULAR_EXPRESSION "^Skipped:")
endforeach()
