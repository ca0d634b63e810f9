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
