target_sources(
  funcol_process_group_layer
  PRIVATE client_connection.cc
          memory_store.cc
          protocol.cc
          request_parser.cc
          service.cc
          socket.cc
          tcp_client.cc
          tcp_server.cc)
