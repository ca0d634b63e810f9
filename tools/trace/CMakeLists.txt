target_sources(
  funcol_tools
  PRIVATE arrivals.cc
          clocks.cc
          delays.cc
          divergence.cc
          history.cc
          lateness.cc
          live_records.cc
          record.cc
          record_files.cc
          report.cc
          symptoms.cc
          timeline.cc
          trace_command.cc
          waits.cc)
