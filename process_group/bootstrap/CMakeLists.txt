funcol_add_layer(
  bootstrap
  USES store
  SOURCES bootstrap.cc
          launchers.cc
          port_discovery.cc
          process_manager.cc
          restart_rounds.cc
          settings.cc
          store_all_gather.cc)
