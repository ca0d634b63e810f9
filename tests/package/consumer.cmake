# A small project outside funcol's build, which is the README's.

include(${SETTINGS})
set(consumer ${SCRATCH_DIR}/consumer)
set(STEP_SECONDS 180)

# Leaves the command's standard output in `output`.
function(run)
  cmake_parse_arguments(PARSE_ARGV 0 run "" "" "")
  execute_process(COMMAND ${run_UNPARSED_ARGUMENTS} TIMEOUT ${STEP_SECONDS} RESULT_VARIABLE result
                  OUTPUT_VARIABLE output ERROR_VARIABLE errors)
  if(NOT result EQUAL 0)
    message(FATAL_ERROR "${ARGV}\nended with: ${result}\n${output}${errors}")
  endif()
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(read_block page language variable)
  file(READ ${SOURCE_DIR}/${page} text)
  if(NOT text MATCHES "```${language}\n([^`]*)```")
    message(FATAL_ERROR "${page} has no ${language} block")
  endif()
  set(${variable} "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

function(write_readme_program)
  read_block(README.md cpp program)
  file(READ ${SOURCE_DIR}/examples/first_program.cc example)
  if(NOT program STREQUAL example)
    message(FATAL_ERROR "README.md's first cpp block differs from examples/first_program.cc")
  endif()
  file(WRITE ${consumer}/first_program.cc "${program}")
endfunction()

# Further arguments go to CMake.
function(configure_consumer folder)
  cmake_parse_arguments(PARSE_ARGV 1 configure "" "" "")
  run(${CMAKE_COMMAND} -S ${folder} -B ${folder}/build -G "${GENERATOR}" -DCMAKE_CXX_COMPILER=${COMPILER}
      "-DCMAKE_CXX_FLAGS=${FLAGS}" ${configure_UNPARSED_ARGUMENTS})
endfunction()

function(check_readme_output command program)
  run(${command} run -n 4 -- ${program})
  read_block(README.md text promised)
  if(NOT output STREQUAL promised)
    message(FATAL_ERROR "The program printed\n${output}but README.md's first text block is\n${promised}")
  endif()
endfunction()
