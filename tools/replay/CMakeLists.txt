target_sources(funcol_tools PRIVATE replay.cc replay_command.cc)
