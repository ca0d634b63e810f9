#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <string>

#include "funcol/process_group/init.h"

namespace funcol::detail {

// What InitOptions and the environment say about traffic between hosts, checked.
struct NetworkSettings {
  bool allowed = true;
  // 0 where ranks share memory whenever they can, and 1 for the backend gloo.
  int ranks_per_host = 0;
  absl::Duration heartbeat_limit = absl::Seconds(10);
  // Empty for the one that leads to the store.
  std::string interface;
  bool ipv4 = true;
  bool ipv6 = true;
};

// `backend` is one that this build has.
absl::StatusOr<NetworkSettings> read_network_settings(const InitOptions& options,
                                                      const std::string& backend);

}  // namespace funcol::detail
