# Adds the Gloo backend to funcol_process_group_layer, or else what reports its absence.
if(NOT FUNCOL_HAS_GLOO)
  target_sources(funcol_process_group_layer PRIVATE absent.cc)
  return()
endif()

target_sources(
  funcol_process_group_layer
  PRIVATE addresses.cc
          backend.cc
          channel.cc
          courier.cc
          door.cc
          grapevine.cc
          links.cc
          movement.cc
          patterns.cc
          reduction.cc
          report_format.cc
          roll.cc
          roll_call.cc
          start_up.cc
          vote.cc
          wire.cc
          workers.cc)
target_link_libraries(funcol_process_group_layer PRIVATE gloo)
target_link_libraries(funcol PRIVATE gloo)
# Searched last, so that a Gloo which has all its headers uses its own.
set_source_files_properties(
  wire.cc TARGET_DIRECTORY funcol_process_group_layer
  PROPERTIES COMPILE_OPTIONS -idirafter${CMAKE_CURRENT_SOURCE_DIR}/missing_headers)
