# The shared LIBRARIES export nothing that the releases' PROGRAMS do not use, and those use every
# public function in OBJECTS.
cmake_minimum_required(VERSION 3.22)

# The names on those lines of nm's whose type matches `types`.
function(read_symbols variable types)
  execute_process(COMMAND ${NM} --demangle ${ARGN} OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  # Brackets would join a list's items.
  string(REGEX REPLACE "[][]" "|" listing "${listing}")
  string(REGEX MATCHALL "[0-9a-f ] ${types} [^\n]+" symbols "${listing}")
  list(TRANSFORM symbols REPLACE "^. . (.*)" "\\1")
  list(REMOVE_DUPLICATES symbols)
  if(NOT symbols)
    message(FATAL_ERROR "nm found no symbols in ${ARGN}")
  endif()
  set(${variable} "${symbols}" PARENT_SCOPE)
endfunction()

function(expect_none symbols complaint)
  if(symbols)
    list(JOIN symbols "\n  " lines)
    message(SEND_ERROR "${complaint}:\n  ${lines}")
  endif()
endfunction()

read_symbols(used U --dynamic ${PROGRAMS})

read_symbols(exported "[A-Za-z]" --dynamic --defined-only ${LIBRARIES})
list(REMOVE_ITEM exported ${used})
# These are for libfuncol_matmul.
list(FILTER exported EXCLUDE REGEX "^funcol::detail::nccl::(launch_kernel|run_in_context|watch_for_exit)\\(")
list(FILTER exported EXCLUDE REGEX "^funcol::detail::(MeshCall::|derive_result)")
expect_none("${exported}" "Exported, but no release's program uses it")

read_symbols(defined T --defined-only ${OBJECTS})
list(FILTER defined INCLUDE REGEX "^funcol::")
# Private constructors take such types too.
list(FILTER defined EXCLUDE REGEX "funcol::detail::|::State[^a-z]")
list(REMOVE_ITEM defined ${used})
expect_none("${defined}" "Public, but no release's program uses it")
