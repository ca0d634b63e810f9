target_sources(
  funcol_tools
  PRIVATE bench_command.cc
          collective.cc
          measure.cc
          plan.cc
          report.cc
          values.cc)
