funcol_add_layer(
  diagnostics
  USES transport
  SOURCES failure_cause.cc
          failure_messages.cc
          flight_recorder.cc
          hang_analyzer.cc
          quick_clock.cc
          record_folder.cc
          record_format.cc
          record_requests.cc
          stop_signals.cc
          wait_graph.cc)
