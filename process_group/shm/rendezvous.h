// Gives the ranks of one host each other's heaps. Descriptors cannot pass through a store, so the
// first rank serves a local socket, collects the heaps' descriptors there and hands out all of
// them. The connections also show at once if a rank dies, and are closed when the ranks have met.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "bootstrap/bootstrap.h"
#include "transport/backend.h"

namespace funcol::detail::shm {

struct RankInfo {
  // An index into `world_ranks`, which has the ranks that meet here.
  int rank;
  std::vector<int> world_ranks;
};

// Passes the unique id to the other ranks, and later the error if start-up fails.
using PublishId = absl::FunctionRef<absl::Status(const ValueOrError&)>;

// For the first rank, and for the other ranks. A rank that will not join gives an `objection`,
// which the first rank tells all ranks.
absl::StatusOr<std::unique_ptr<Backend>> serve_rendezvous(const RankInfo& self, PublishId publish,
                                                          const Deadline& deadline,
                                                          const Interruption& interruption);
absl::StatusOr<std::unique_ptr<Backend>> join_rendezvous(const RankInfo& self,
                                                         const std::string& id,
                                                         const Deadline& deadline,
                                                         const absl::Status& objection = {});

// For a world that is all on one host.
absl::StatusOr<std::unique_ptr<Backend>> start_backend(Bootstrap& bootstrap);

}  // namespace funcol::detail::shm
