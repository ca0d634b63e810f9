# The module funcol._C, for the torch that the interpreter FUNCOL_PYTHON imports.
execute_process(
  COMMAND ${FUNCOL_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/find_torch.py
  OUTPUT_VARIABLE found
  COMMAND_ERROR_IS_FATAL ANY)
foreach(key python_headers suffix torch_headers torch_libraries version)
  string(JSON ${key} GET "${found}" ${key})
endforeach()
if(NOT EXISTS ${python_headers}/Python.h)
  message(FATAL_ERROR "funcol: ${python_headers}/Python.h was not found. Install python3-dev.")
endif()

funcol_add_objects(
  funcol_python_objects
  src/backend.cc
  src/callback_thread.cc
  src/collectives.cc
  src/functional.cc
  src/group.cc
  src/heap.cc
  src/interpreter.cc
  src/module.cc
  src/operands.cc
  src/sparse.cc
  src/work.cc
  src/world.cc)
funcol_use_torch_headers(funcol_python_objects FOLDERS ATen c10 fmt pybind11 torch FROM ${torch_headers})
target_include_directories(funcol_python_objects SYSTEM PRIVATE ${python_headers})
target_link_libraries(funcol_python_objects PRIVATE funcol_tensor_layer)
set_target_properties(funcol_python_objects PROPERTIES CXX_VISIBILITY_PRESET hidden)
# Another torch's headers may be older than the objects, so its name has them compiled again.
target_compile_definitions(funcol_python_objects PRIVATE "FUNCOL_TORCH=\"${version}\"")
# This code only passes calls on, and torch's headers take much longer to compile at -O3.
target_compile_options(funcol_python_objects PRIVATE -O1)

# The module has no use for meshes or checkpoints, which take long to compile.
get_target_property(layers funcol SOURCES)
list(FILTER layers EXCLUDE REGEX "mesh|checkpoint")
add_library(funcol_python MODULE $<TARGET_OBJECTS:funcol_python_objects> ${layers})
funcol_set_build_options(funcol_python)
list(TRANSFORM torch_libraries APPEND /lib OUTPUT_VARIABLE prefix)
target_link_libraries(funcol_python PRIVATE ${FUNCOL_PUBLIC_LIBRARIES} ${FUNCOL_PRIVATE_LIBRARIES}
                                            ${prefix}torch_cpu.so ${prefix}c10.so)
target_link_options(funcol_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                          LINKER:-z,nodelete)
set_target_properties(funcol_python PROPERTIES PREFIX "" OUTPUT_NAME _C SUFFIX ${suffix} LINKER_LANGUAGE CXX)
