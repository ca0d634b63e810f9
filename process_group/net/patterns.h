// Each pattern as a schedule's steps, for a transfer that is too large for the EagerExchange. What
// several ranks of a host need crosses to that host once.
#pragma once

#include <absl/types/span.h>

#include <vector>

#include "net/schedule.h"
#include "transport/transfer.h"

namespace funcol::detail::net {

// A whole transfer, whose result has its memory.
void plan_transfer(Schedule& schedule, const Transfer& transfer);

// One chunk for each rank, which is empty where nothing passes.
using Chunks = absl::Span<const Chunk>;

// `size` chunks, all empty but that of `rank`, which may be kNobody.
std::vector<Chunk> only_for(int rank, Chunk chunk, int size);

// Each piece goes straight to its rank. The ranks of a host give the same `within_host`.
void swap_pieces(Schedule& schedule, Chunks inputs, Chunks outputs, bool within_host);
void gather_everywhere(Schedule& schedule, Chunk input, Chunks outputs);
void gather_at(Schedule& schedule, int root, Chunk input, Chunks outputs);
void broadcast_across_hosts(Schedule& schedule, int root, Chunk input, Chunk output);

// An all-reduce, a reduce or a reduce-scatter; only the last has more than one input.
void reduce_across_hosts(Schedule& schedule, const Transfer& transfer, Chunks inputs, Chunk output);

// Whether these pieces, one for each rank, should pass from each rank to the next. That needs two
// connections a rank in any group, and no rank hears from many at once.
bool suits_ring(const Topology& topology, Chunks pieces);

// The ranks that each of this host's ranks is the carrier for, in turns: a turn has one rank or
// kNobody for each of them.
std::vector<std::vector<int>> carrying_turns(const Topology& topology);

}  // namespace funcol::detail::net
