#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "base/deadline.h"
#include "net/links.h"
#include "transport/backend.h"

namespace funcol::detail::net {

// A world on several hosts; `hosts` has each rank's host. `local` is the shared-memory backend of
// this host's ranks, in order. Blocks until this rank has its first links.
absl::StatusOr<std::unique_ptr<Backend>> make_backend(uint64_t world_id, std::vector<int> hosts,
                                                      std::unique_ptr<Backend> local,
                                                      Links::Setup links, const Deadline& deadline);

}  // namespace funcol::detail::net
