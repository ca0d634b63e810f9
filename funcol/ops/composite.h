// For a call that a higher layer composes of several collectives, as a mesh's calls are. With
// ops/group_cache.h, this is all that such a layer sees of the runtime.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/call.h"
#include "funcol/group.h"
#include "funcol/operand.h"
#include "ops/block_move.h"

namespace funcol::detail {

// `input` has the dtype and the shape that `move` was made for.
Future<Tensor> move_blocks(const Group& group, const Call& call, Operand input,
                           std::shared_ptr<const BlockMove> move);
// As one call, in which moves that are alike share a transfer.
Future<std::vector<Tensor>> move_blocks(const Group& group, const Call& call, OperandList inputs,
                                        BlockMoves moves);

// Moves no data, and fails the group unless all ranks give the same `arguments`.
Work compare_arguments(const ProcessGroup& group, const Call& call, std::string arguments);

// A blocking all-gather, in place, of one record of `record_bytes` for each rank. If `verdict` is
// an error, this rank refuses the call and returns that error.
absl::Status all_gather_records(const ProcessGroup& group, const Call& call, std::string arguments,
                                void* records, size_t record_bytes, const absl::Status& verdict);

// Takes a refused call's place in the group's order, where it matches only a refusal with the same
// `fingerprint`. The caller already has `reason`, so there is no outcome to collect.
void submit_refusal(const ProcessGroup& group, const Call& call, uint64_t fingerprint,
                    std::string arguments, const absl::Status& reason);

// A meta tensor like the operand. Blocks, driving `group`, only if a future's shape is unknown.
absl::StatusOr<Tensor> await_meta(const Operand& operand, const ProcessGroup& group);
bool borrows_host_memory(const Operand& operand);

// A key that a group has on all of its ranks, and how many collectives this rank has called in it.
std::pair<uint64_t, uint64_t> place_in_order(const ProcessGroup& group);

// Whether the group's other ranks are stand-ins, from `init_dry_run`.
bool is_dry_run(const ProcessGroup& group);
// Whether the groups come from one `init`, by way of any subgroups and shrinks.
bool in_one_world(const ProcessGroup& left, const ProcessGroup& right);
// Whether this thread is running a future's continuation, where collectives are refused.
bool in_continuation();

}  // namespace funcol::detail
