// Each pattern as a courier's steps. What several ranks of a host need crosses to that host once.
#pragma once

#include <absl/status/status.h>
#include <absl/types/span.h>

#include "net/courier.h"
#include "transport/transfer.h"

namespace funcol::detail::net {

// A whole transfer.
absl::Status carry_out(Courier& courier, Transfer& transfer);

// One stretch for each rank, which is empty where nothing passes.
using Stretches = absl::Span<const Stretch>;

// Each piece goes straight to its rank. The ranks of a host give the same `between_neighbours`.
absl::Status swap_pieces(Courier& courier, Stretches inputs, Stretches outputs,
                         bool between_neighbours);
absl::Status gather_everywhere(Courier& courier, Stretch input, Stretches outputs);
absl::Status gather_at(Courier& courier, int root, Stretch input, Stretches outputs);
absl::Status spread(Courier& courier, int root, Stretch input, Stretch output);

// An all-reduce, a reduce or a reduce-scatter; only the last has more than one input.
absl::Status reduce_across_hosts(Courier& courier, const Transfer& transfer, Stretches inputs,
                                 Stretch output);

// Whether these pieces, one for each rank, should pass from each rank to the next. That needs two
// wires a rank in any group, and no rank hears from many at once.
bool suits_ring(const Crew& crew, Stretches pieces);

// The ranks that each of this host's ranks is the carrier for, in turns: a turn has one rank or
// kNobody for each of them.
std::vector<std::vector<int>> carrying_turns(const Crew& crew);

}  // namespace funcol::detail::net
