target_sources(
  funcol_process_group_layer
  PRIVATE client_connection.cc
          fresh_invitation.cc
          invitation_post.cc
          memory_store.cc
          port_notice.cc
          protocol.cc
          rank_claim.cc
          request_parser.cc
          secret.cc
          service.cc
          socket.cc
          socket_owners.cc
          tcp_client.cc
          tcp_server.cc)
