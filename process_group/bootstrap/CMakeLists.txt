funcol_add_layer(
  bootstrap
  USES store
  SOURCES environment.cc
          fresh_invitation.cc
          invitation_post.cc
          launchers.cc
          network_settings.cc
          pmi_port.cc
          pmix.cc
          port_notice.cc
          rank_claim.cc)
