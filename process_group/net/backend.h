#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "base/deadline.h"
#include "net/links.h"
#include "transport/backend.h"

namespace funcol::detail::net {

struct BackendSetup {
  uint64_t world_id = 0;
  // Each rank's host.
  std::vector<int> hosts;
  // The shared-memory backend of this host's ranks, in order.
  std::unique_ptr<Backend> local;
  // Several of the hosts are one machine, which has too few cores for their ranks.
  bool oversubscribed = false;
  std::unique_ptr<Endpoint> data;
  Links::Setup links;
};

// A world on several hosts. Blocks until this rank has its first links.
absl::StatusOr<std::unique_ptr<Backend>> make_backend(BackendSetup setup, const Deadline& deadline);

}  // namespace funcol::detail::net
