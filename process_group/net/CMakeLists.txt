# The backend between hosts, or else what reports its absence.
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
          connection.cc
          control_plane.cc
          credentials.cc
          departure_log.cc
          eager_exchange.cc
          endpoint.cc
          executor.cc
          failure_detector.cc
          group_shrink.cc
          largest_side.cc
          libfabric.cc
          links.cc
          message_stream.cc
          movement.cc
          patterns.cc
          provider_sockets.cc
          reduction.cc
          report_format.cc
          schedule.cc
          shrink_consensus.cc
          socket_watcher.cc
          staging_pool.cc
          start_up.cc
          straggler_detector.cc)
target_include_directories(funcol_net_layer SYSTEM PRIVATE ${FUNCOL_LIBFABRIC_INCLUDE_DIR})
target_compile_definitions(funcol_net_layer PRIVATE FUNCOL_LIBFABRIC_LIBRARY="${FUNCOL_LIBFABRIC_LIBRARY}")
