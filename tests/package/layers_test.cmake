# Builds a small project with funcol_add_layer, and gives its files one include at a time.
cmake_minimum_required(VERSION 3.22)
include(${SETTINGS})

file(REMOVE_RECURSE ${SCRATCH_DIR})
file(WRITE ${SCRATCH_DIR}/CMakeLists.txt "
cmake_minimum_required(VERSION 3.22)
project(layers CXX)
include([[${SOURCE_DIR}/cmake/Targets.cmake]])
set(FUNCOL_PUBLIC_LIBRARIES)
set(FUNCOL_PRIVATE_LIBRARIES)
include_directories(process_group funcol)
add_library(funcol)
")

function(add_layer folder)
  cmake_path(GET folder FILENAME name)
  list(JOIN ARGN " " arguments)
  file(APPEND ${SCRATCH_DIR}/CMakeLists.txt "add_subdirectory(${folder})\n")
  file(WRITE ${SCRATCH_DIR}/${folder}/CMakeLists.txt "funcol_add_layer(${name} ${arguments} SOURCES ${name}.cc)")
  file(TOUCH ${SCRATCH_DIR}/${folder}/${name}.cc ${SCRATCH_DIR}/${folder}/${name}.h)
endfunction()
add_layer(process_group/base)
add_layer(process_group/store USES base)
add_layer(process_group/runtime USES base)
add_layer(funcol USES runtime)
add_layer(mesh USES funcol EXCEPT runtime)
file(WRITE ${SCRATCH_DIR}/funcol/funcol.h "#include \"runtime/runtime.h\"\n")
execute_process(COMMAND ${CMAKE_COMMAND} -S ${SCRATCH_DIR} -B ${SCRATCH_DIR}/build -G ${GENERATOR}
                        -DCMAKE_CXX_COMPILER=${COMPILER} OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)

# Builds the layer of `file` while that includes `name`. With a third argument, the build must fail
# and give that header's path.
function(check file name)
  string(REGEX REPLACE ".*/([a-z]+)\\.[a-z]+$" "funcol_\\1_layer" target /${file})
  file(WRITE ${SCRATCH_DIR}/${file} "#include ${name}\n")
  execute_process(COMMAND ${CMAKE_COMMAND} --build ${SCRATCH_DIR}/build --target ${target}
                  RESULT_VARIABLE failed OUTPUT_VARIABLE output ERROR_VARIABLE output)
  file(WRITE ${SCRATCH_DIR}/${file} "")
  if(ARGN AND NOT (failed AND output MATCHES "${file} may not include ${ARGN}"))
    message(SEND_ERROR "${file} was not refused ${name}:\n${output}")
  elseif(NOT ARGN AND failed)
    message(SEND_ERROR "${file} was refused ${name}:\n${output}")
  endif()
endfunction()

check(process_group/store/store.cc [["base/base.h"]])
check(process_group/store/store.cc [["runtime/runtime.h"]] process_group/runtime/runtime.h)
check(process_group/store/store.cc [["../runtime/runtime.h"]] process_group/runtime/runtime.h)
check(process_group/store/store.cc <runtime/runtime.h> process_group/runtime/runtime.h)
# No source includes this header.
check(process_group/base/base.h [["store/store.h"]] process_group/store/store.h)
check(process_group/runtime/runtime.cc [["funcol.h"]] funcol/funcol.h)
check(mesh/mesh.cc [["base/base.h"]])
check(mesh/mesh.cc [["funcol.h"]])
check(mesh/mesh.cc [["runtime/runtime.h"]] process_group/runtime/runtime.h)
