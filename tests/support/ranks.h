#pragma once

#include <absl/functional/function_ref.h>

#include "funcol/funcol.h"
#include "support/checks.h"

namespace funcol::test {

using RankBody = absl::FunctionRef<void(const ProcessGroup& world)>;

// Runs `body` on `size` ranks, as threads, and fails the test with each rank's failed check. A rank
// leaves the world when its body returns.
void on_ranks(int size, RankBody body, ThreadRanksOptions options = {});
// The same for a test that fails a group on purpose, and so may leave NCCL calls unmatched.
void on_failing_ranks(int size, RankBody body);

// Runs `body` on two ranks, but holds rank 1 back until rank 0 calls `release_peer`. What rank 0
// starts before that cannot have finished.
using HeldBody =
    absl::FunctionRef<void(const ProcessGroup& world, absl::FunctionRef<void()> release_peer)>;
void with_peer_held(HeldBody body);

}  // namespace funcol::test
