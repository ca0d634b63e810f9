#pragma once

#include <absl/functional/function_ref.h>

#include "funcol/funcol.h"
#include "support/checks.h"

namespace funcol::test {

using RankBody = absl::FunctionRef<void(const ProcessGroup& world)>;

// Runs `body` on `size` ranks, as threads, and fails the test with each rank's failed check. A rank
// leaves the world when its body returns.
void on_ranks(int size, RankBody body, ThreadRanksOptions options = {});

}  // namespace funcol::test
