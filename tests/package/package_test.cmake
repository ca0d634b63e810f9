# Does what the README tells a newcomer to do: installs funcol, builds the README's first cpp and
# cmake blocks against it, and runs the result under the installed command.
cmake_minimum_required(VERSION 3.22)

set(prefix ${SCRATCH_DIR}/moved)
set(consumer ${SCRATCH_DIR}/consumer)

# Leaves the command's standard output in `output`.
function(run)
  cmake_parse_arguments(PARSE_ARGV 0 run "" "" "")
  execute_process(COMMAND ${run_UNPARSED_ARGUMENTS} TIMEOUT 180 RESULT_VARIABLE result
                  OUTPUT_VARIABLE output ERROR_VARIABLE errors)
  if(NOT result EQUAL 0)
    message(FATAL_ERROR "${ARGV}\nended with: ${result}\n${output}${errors}")
  endif()
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(read_readme_block language variable)
  file(READ ${SOURCE_DIR}/README.md readme)
  if(NOT readme MATCHES "```${language}\n([^`]*)```")
    message(FATAL_ERROR "README.md has no ${language} block")
  endif()
  set(${variable} "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

function(install_and_move)
  # Naming the component keeps the manifest of the user's own install from being overwritten.
  run(${CMAKE_COMMAND} --install ${BINARY_DIR} --component Unspecified --prefix
      ${SCRATCH_DIR}/installed)
  file(RENAME ${SCRATCH_DIR}/installed ${prefix})
endfunction()

function(check_installed_headers)
  file(GLOB_RECURSE headers RELATIVE ${prefix}/${INCLUDEDIR} ${prefix}/${INCLUDEDIR}/*)
  if(NOT "funcol/funcol.h" IN_LIST headers)
    message(FATAL_ERROR "funcol/funcol.h was not installed")
  endif()
  foreach(header IN LISTS headers)
    if(NOT header MATCHES "^funcol/")
      message(FATAL_ERROR "${header} is installed outside funcol/")
    endif()
    file(STRINGS ${prefix}/${INCLUDEDIR}/${header} includes REGEX "^ *# *include")
    # Only funcol's, Abseil's and the standard library's: no spdlog, JSON, CUDA or NCCL.
    list(FILTER includes EXCLUDE REGEX "[<\"](funcol|absl)/|<[a-z_]+>")
    # The adapter alone needs libtorch, and the README's program builds without it.
    if(header MATCHES "^funcol/torch[./]")
      list(FILTER includes EXCLUDE REGEX "<(ATen|c10|torch)/")
    endif()
    if(includes)
      message(FATAL_ERROR "${header} exposes a private dependency: ${includes}")
    endif()
  endforeach()
endfunction()

function(build_consumer folder)
  run(${CMAKE_COMMAND} -S ${folder} -B ${folder}/build -G "${GENERATOR}"
      -DCMAKE_CXX_COMPILER=${COMPILER} "-DCMAKE_CXX_FLAGS=${FLAGS}"
      "-DCMAKE_PREFIX_PATH=${prefix};${DEPENDENCY_PREFIXES}")
  run(${CMAKE_COMMAND} --build ${folder}/build)
endfunction()

function(build_readme_program)
  read_readme_block(cpp program)
  read_readme_block(cmake build_script)
  file(READ ${SOURCE_DIR}/examples/first_program.cc example)
  if(NOT program STREQUAL example)
    message(FATAL_ERROR "README.md's first cpp block differs from examples/first_program.cc")
  endif()
  file(WRITE ${consumer}/first_program.cc "${program}")
  file(WRITE ${consumer}/CMakeLists.txt "${build_script}")
  build_consumer(${consumer})
endfunction()

function(check_readme_output)
  run(${prefix}/${BINDIR}/funcol run -n 4 -- ${consumer}/build/first_program)
  read_readme_block(text promised)
  if(NOT output STREQUAL promised)
    message(FATAL_ERROR "The program printed\n${output}but README.md's first text block is\n${promised}")
  endif()
endfunction()

function(check_no_blas)
  run(ldd ${consumer}/build/first_program)
  if(output MATCHES "blas")
    message(FATAL_ERROR "A program that uses only collectives links a BLAS:\n${output}")
  endif()
endfunction()

# With the lines that docs/matmul.md gives.
function(build_product_program)
  file(READ ${SOURCE_DIR}/docs/matmul.md page)
  string(REGEX MATCH "```cmake\n([^\n]*\n)([^`]*)```" block "${page}")
  file(WRITE ${consumer}/products/CMakeLists.txt
       "cmake_minimum_required(VERSION 3.22)\nproject(products CXX)\n${CMAKE_MATCH_1}"
       "add_executable(train ${SOURCE_DIR}/examples/experts.cc)\n${CMAKE_MATCH_2}")
  build_consumer(${consumer}/products)
  run(${prefix}/${BINDIR}/funcol run -n 2 -- ${consumer}/products/build/train)
endfunction()

file(REMOVE_RECURSE ${SCRATCH_DIR})
install_and_move()
check_installed_headers()
build_readme_program()
check_readme_output()
check_no_blas()
if(HAS_MATMUL)
  build_product_program()
endif()
file(REMOVE_RECURSE ${SCRATCH_DIR})
