funcol_add_layer(
  shm
  USES bootstrap diagnostics
  SOURCES backend.cc
          channel.cc
          cores.cc
          host.cc
          liveness.cc
          movement.cc
          postcard.cc
          reduction.cc
          region.cc
          rendezvous.cc
          robust_mutex.cc
          segment.cc)
