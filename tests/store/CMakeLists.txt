funcol_add_test(
  store_test
  SOURCES request_parser_test.cc restart_rounds_test.cc secret_test.cc silent_store_test.cc
          store_all_gather_test.cc store_test.cc tcp_connection_test.cc tcp_protocol_test.cc
  LABELS concurrent)
funcol_add_skippable_test(store_ipv6 store_test ipv6)
set_tests_properties(store_ipv6 PROPERTIES LABELS concurrent)
