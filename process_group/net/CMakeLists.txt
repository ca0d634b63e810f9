# The Gloo backend, or else what reports its absence.
if(NOT FUNCOL_HAS_NET)
  funcol_add_layer(net USES shm SOURCES absent.cc)
  return()
endif()

funcol_add_layer(
  net
  USES shm
  SOURCES addresses.cc
          backend.cc
          channel.cc
          control_plane.cc
          courier.cc
          door.cc
          links.cc
          movement.cc
          patterns.cc
          reduction.cc
          report_format.cc
          shrink_consensus.cc
          start_up.cc
          straggler_detector.cc
          wire.cc
          workers.cc)
target_link_libraries(funcol_net_layer PRIVATE gloo)
target_link_libraries(funcol PRIVATE gloo)
# Searched last, so that a Gloo which has all its headers uses its own.
target_compile_options(funcol_net_layer PRIVATE -idirafter${CMAKE_CURRENT_SOURCE_DIR}/missing_headers)
