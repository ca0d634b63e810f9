# The tutorial's program, on 4 ranks and then on 2, prints what its page says.
cmake_minimum_required(VERSION 3.22)

# The tutorial's checkpoint.
file(REMOVE_RECURSE run)
foreach(ranks 4 2)
  execute_process(COMMAND ${FUNCOL} run -n ${ranks} -- ${PROGRAM} TIMEOUT 120 OUTPUT_VARIABLE output
                  COMMAND_ERROR_IS_FATAL ANY)
  string(APPEND printed "${output}")
endforeach()

file(READ ${PAGE} text)
string(FIND "${text}" "```text\n${printed}```" found)
if(found EQUAL -1)
  message(FATAL_ERROR "${PAGE} has no text block with what the program printed:\n${printed}")
endif()
