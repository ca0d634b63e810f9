// A job's whole life on NCCL, for trials in which one rank is killed or stopped at a chosen call.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "faults/shared_state.h"

namespace funcol::test {

enum class Phase { kInit, kSplit, kFirstConnection, kSteadyCalls, kShrink, kTeardown };
inline constexpr std::array<std::string_view, 6> kPhaseNames = {
    "init", "split", "first connection", "steady calls", "shrink", "teardown"};

// The victim is struck before its nth call of CUDA, NCCL or a socket in the phase, or else at the
// phase's end.
struct Aim {
  Phase phase = Phase::kInit;
  int64_t nth_call = 0;
};

// Indexed by Phase.
using CallCounts = std::array<int64_t, kPhaseNames.size()>;

// Plays one rank, in a process of its own. After a fault the survivors shrink and go on. Returns
// the calls that each phase made.
CallCounts play_rank(const tools::faults::Trial& trial, Aim aim, int rank,
                     tools::faults::SharedState& shared);

}  // namespace funcol::test
