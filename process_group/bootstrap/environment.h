#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <optional>
#include <string>

#include "bootstrap/network_settings.h"
#include "funcol/process_group/init.h"

namespace funcol::detail {

// InitOptions, with what they leave open taken from the environment, and checked.
struct Settings {
  int rank = 0;
  int size = 1;
  // Only where the launcher was asked for it, having no variable for it.
  std::optional<int> local_rank;
  absl::Duration timeout;
  Device device;
  bool host_only = false;
  NetworkSettings network;
  // The TCP store's address; the port is 0 where none is needed, or where rank 0 announces it.
  std::string host;
  int port = 0;
  // Rank 0 takes a free port on loopback, and announces it under the name in `job`.
  bool announces_port = false;
  // Never to be shown.
  std::string secret;
  // The store is torchrun's, which has no secret.
  bool agent_serves_store = false;
  // The ranks may be restarted while their store keeps its keys.
  bool restartable = false;
  bool serves_store = false;
  bool launcher_serves_store = false;
  // What the TCP store must say that its job is, if it says anything.
  std::string job;
  // Keeps these keys apart from another job's in a shared store.
  std::string key_prefix;
};

absl::StatusOr<Settings> read_settings(const InitOptions& options);

}  // namespace funcol::detail
