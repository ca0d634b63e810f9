funcol_add_layer(
  transport
  USES memory
  SOURCES packed_status.cc published_state.cc)
