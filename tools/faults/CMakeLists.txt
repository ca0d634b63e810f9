target_sources(
  funcol_tools
  PRIVATE checker.cc
          generator.cc
          host_network.cc
          injector.cc
          rank.cc
          report.cc
          run.cc
          shared_state.cc
          survivors.cc
          watch.cc
          workspace.cc)
