#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>
#include <absl/types/span.h>

#include <memory>
#include <string>

#include "base/deadline.h"
#include "shm/host.h"

namespace funcol::detail::shm {

// Its rank and size count only the ranks that meet here.
struct Attendee {
  int world_rank(int attendee) const {
    return world_ranks.empty() ? attendee : world_ranks[attendee];
  }

  int rank;
  int size;
  absl::Duration timeout;
  // Empty if they are the whole world.
  absl::Span<const int> world_ranks = {};
  // Why a guest will not join, for rank 0 to tell all.
  absl::Status objection = {};
};

// Called with the invitation on rank 0, and returns it on every rank. If start-up fails, rank 0
// calls it again with the cause, for ranks that have yet to come.
using PassInvitation = absl::FunctionRef<absl::StatusOr<std::string>(const std::string&)>;

// Blocks until all ranks can reach each other's heaps. Rank 0 invites the others to a local socket,
// collects their heaps' descriptors and hands out all of them; the sockets are then closed.
absl::StatusOr<std::unique_ptr<Host>> rendezvous(const Attendee& self, const Deadline& deadline,
                                                 PassInvitation pass);

}  // namespace funcol::detail::shm
