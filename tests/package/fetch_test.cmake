# Includes the last commit in the README's project, with the lines of docs/installing.md. That must
# add no test, command or install rule, and change none of the project's flags. If FUNCOL is the
# path of a funcol command, this also builds the project, with shared libraries, and runs it.
cmake_minimum_required(VERSION 3.22)
include(${CMAKE_CURRENT_LIST_DIR}/consumer.cmake)

execute_process(COMMAND git -C ${SOURCE_DIR} rev-parse HEAD OUTPUT_VARIABLE commit
                OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
if(failed OR NOT EXISTS ${SOURCE_DIR}/.git)
  message(NOTICE "Skipped: ${SOURCE_DIR} is no git repository")
  return()
endif()

file(REMOVE_RECURSE ${SCRATCH_DIR})
write_readme_program()
read_block(docs/installing.md cmake fetching)
file(WRITE ${consumer}/CMakeLists.txt "
cmake_minimum_required(VERSION 3.22)
project(first_program CXX)
enable_testing()
add_executable(before first_program.cc)
add_executable(first_program first_program.cc)
${fetching}
add_executable(after first_program.cc)
")
configure_consumer(${consumer} -DFUNCOL_URL=file://${SOURCE_DIR} -DFUNCOL_COMMIT=${commit} -DBUILD_SHARED_LIBS=ON
                   "-DCMAKE_PREFIX_PATH=${DEPENDENCY_PREFIXES}" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON)

file(READ ${consumer}/build/compile_commands.json commands)
if(commands MATCHES "funcol-src/(tests|tools|examples)/")
  message(FATAL_ERROR "The project builds funcol's ${CMAKE_MATCH_1}")
endif()
# Linking funcol adds its headers, what its dependencies define and a language standard.
string(STRIP "${COMPILER} ${FLAGS}" given)
foreach(target before after first_program)
  string(REGEX MATCH "\"command\": \"([^\n]*) -o CMakeFiles/${target}\\.dir" line "${commands}")
  set(line "${CMAKE_MATCH_1}")
  if(target STREQUAL first_program)
    string(REGEX REPLACE " (-I|-isystem |-DABSL_|-std=)[^ ]+" "" line "${line}")
  endif()
  string(REGEX REPLACE " +" " " line "${line}")
  string(STRIP "${line}" line)
  if(NOT line STREQUAL given)
    message(FATAL_ERROR "The project's target ${target} is compiled with: ${line}")
  endif()
endforeach()

run(${CMAKE_COMMAND} --install ${consumer}/build --prefix ${SCRATCH_DIR}/installed)
if(EXISTS ${SCRATCH_DIR}/installed)
  message(FATAL_ERROR "Installing the project installs funcol")
endif()

if(DEFINED FUNCOL)
  set(STEP_SECONDS 1800)
  cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
  run(${CMAKE_COMMAND} --build ${consumer}/build --target first_program --parallel ${cores})
  check_readme_output(${FUNCOL} ${consumer}/build/first_program)
endif()
file(REMOVE_RECURSE ${SCRATCH_DIR})
