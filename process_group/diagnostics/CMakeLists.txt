funcol_add_layer(
  diagnostics
  USES transport
  SOURCES call_record.cc
          failure_cause.cc
          flight_recorder.cc
          quick_clock.cc
          record_folder.cc
          record_format.cc)
