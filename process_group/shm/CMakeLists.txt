funcol_add_layer(
  shm
  USES bootstrap diagnostics
  SOURCES backend.cc
          channel.cc
          core_sharing.cc
          eager_protocol.cc
          host.cc
          liveness.cc
          movement.cc
          reduction.cc
          region.cc
          relocation.cc
          rendezvous.cc
          segment.cc
          segment_table.cc)
