target_sources(
  funcol_tools
  PRIVATE checker.cc
          generator.cc
          injector.cc
          rank.cc
          report.cc
          run.cc
          shared_state.cc
          watch.cc
          workspace.cc)
