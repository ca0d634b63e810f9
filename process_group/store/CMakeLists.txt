funcol_add_layer(
  store
  USES base
  SOURCES memory_store.cc
          protocol.cc
          request_parser.cc
          secret.cc
          service.cc
          socket_owners.cc
          tcp_client.cc
          tcp_server.cc)
