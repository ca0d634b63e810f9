#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <string>

#include "funcol/process_group/init.h"
#include "runtime/network_settings.h"

namespace funcol::detail {

// InitOptions, with what they leave open taken from the environment, and checked.
struct Settings {
  int rank = 0;
  int size = 1;
  absl::Duration timeout;
  Device device;
  bool host_only = false;
  NetworkSettings network;
  // The TCP store's address; the port is 0 where none is needed.
  std::string host;
  int port = 0;
  bool serves_store = false;
  bool launcher_serves_store = false;
  // What the TCP store must say that its job is, if it says anything.
  std::string job;
  // Keeps these keys apart from another job's, and from an earlier attempt's, in a shared store.
  std::string key_prefix;
};

absl::StatusOr<Settings> read_settings(const InitOptions& options);

}  // namespace funcol::detail
