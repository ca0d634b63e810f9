target_sources(
  funcol_tools
  PRIVATE board.cc
          calls.cc
          generator.cc
          injector.cc
          judge.cc
          rank.cc
          reference.cc
          report.cc
          run.cc
          supervisor.cc
          trial.cc
          workspace.cc)
