#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <string>

#include "funcol/process_group/init.h"

namespace funcol::detail {

// Which ranks may be restarted while their store keeps its keys.
enum class Restarts {
  kNone,
  // All at once, as under torchrun.
  kAllRanks,
  // Any of them, while the others wait.
  kSingleRanks,
};

// Set by `funcol run`.
inline constexpr char kMaxRestartsVariable[] = "FUNCOL_MAX_RESTARTS";

// InitOptions, with what the options leave open taken from the environment, and checked.
struct Settings {
  bool serves_store() const { return rank == 0 && !host.empty() && !launcher_serves_store; }

  int rank = 0;
  int size = 1;
  // A bad value matters only to a rank that picks its GPU by the local rank.
  absl::StatusOr<int> local_rank = 0;
  absl::Duration timeout = absl::Minutes(10);

  // The TCP store's address; empty where none is needed. The port is 0 if rank 0 announces it.
  std::string host;
  int port = 0;
  // Rank 0 takes a free port on loopback, and announces the port under the name in `job`.
  bool announces_port = false;
  // Never to be shown.
  std::string secret;
  bool launcher_serves_store = false;
  // The store is torchrun's, which has no secret.
  bool agent_serves_store = false;
  Restarts restarts = Restarts::kNone;
  // A TCP store that names a job must name this job.
  std::string job;
  // Keeps this job's keys apart from another job's in a shared store.
  std::string key_prefix;

  // For traffic between hosts. With no interface, ranks use the interface that leads to the store.
  std::string interface;
  // Where a store that the caller gave is likely to be; may be empty.
  std::string given_store_host;
  int family = 0;  // As from socket_family().
  bool rdma = true;
  absl::Duration heartbeat_limit = absl::Seconds(10);
  // 0 where ranks share memory whenever they can. The backend may overrule FUNCOL_RANKS_PER_HOST.
  int ranks_per_host = 0;

  // The backend decides the rest; see `configure` in backends.h.
  bool may_span_hosts = true;
  bool host_only = false;
  Device device;
};

absl::StatusOr<Settings> read_settings(const InitOptions& options);

// Settings::key_prefix. `run_id` is torchrun's.
std::string job_key_prefix(const std::string& job_id, const std::string& run_id = "");

}  // namespace funcol::detail
