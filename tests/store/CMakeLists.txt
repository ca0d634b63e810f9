funcol_add_test(
  store_test
  SOURCES request_parser_test.cc restart_rounds_test.cc secret_test.cc silent_store_test.cc
          store_all_gather_test.cc store_test.cc tcp_connection_test.cc tcp_protocol_test.cc
  LABELS concurrent)
