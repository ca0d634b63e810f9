// Ranks as real processes. Each runs this same program and the same test case, in which `as_rank`
// then plays the rank. So such a test has no sections or generators.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "support/ranks.h"
#include "support/subprocess.h"

namespace funcol::test {

// In a rank's process, joins the job, runs `body` and returns true. Otherwise does nothing.
[[nodiscard]] bool as_rank(RankBody body);

// Runs the current test case as `size` ranks under `funcol run`, itself under `wrapper` if that is
// a command, and requires that all pass.
void launch_ranks(int size, const std::vector<std::string>& wrapper = {});

// Both of the above.
void on_processes(int size, RankBody body, const std::vector<std::string>& wrapper = {});

// Starts the current test case as `size` ranks with no launcher, so that rank 0 serves the store
// and nobody ends the others when one dies.
std::vector<std::unique_ptr<Subprocess>> start_ranks_by_hand(int size);

// Requires that the process ended well, after `rank` got through its body.
void require_rank_passed(const ProcessResult& result, int rank);

}  // namespace funcol::test
