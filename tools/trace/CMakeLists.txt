target_sources(
  funcol_tools
  PRIVATE clocks.cc
          divergence.cc
          history.cc
          lateness.cc
          line_fields.cc
          record.cc
          record_files.cc
          report.cc
          roll_call.cc
          timeline.cc
          trace_command.cc)
