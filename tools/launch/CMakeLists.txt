target_sources(
  funcol_tools
  PRIVATE core_shares.cc
          job_control.cc
          launcher.cc
          node_watch.cc
          nodes.cc
          orphans.cc
          output_relay.cc
          rank_start.cc
          run_command.cc
          running_ranks.cc
          signal_forwarding.cc
          supervisor.cc)
