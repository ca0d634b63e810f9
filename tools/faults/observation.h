// What happened in a trial. Times are on CLOCK_MONOTONIC, which all processes share.
#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <optional>
#include <string>
#include <vector>

#include "common/platform.h"
#include "faults/trial.h"

namespace funcol::tools::faults {

// In place of a step's number.
inline constexpr int kInitStep = -2;
inline constexpr int kMeshStep = -1;

struct CallError {
  absl::Status status = {};
  int step = 0;
  absl::Duration at = {};
};

// What a rank did after a cut.
struct Recovery {
  absl::Status shrink = {};
  // Of the new group, as ranks of the world.
  std::vector<int> members = {};
  // The first error of the calls on the new group.
  absl::Status calls = {};
};

struct RankOutcome {
  // Whether the rank came to the program's end, or to an error.
  bool reported = false;
  // Whether the rank then destroyed its groups.
  bool ended = false;
  // From the round at which the rank stopped, in call order.
  std::vector<CallError> errors = {};
  // The first result that was wrong and yet a success.
  std::string wrong_value = {};
  // How long the rank's busiest thread ran or waited for a core.
  absl::Duration runnable = {};
  std::optional<Recovery> recovery = {};
};

struct Injection {
  Moment moment = Moment::kBetweenCalls;
  absl::Duration at = {};
  // For a mismatch, the file and line of the victim's call.
  std::string place = {};
};

struct Observation {
  absl::Duration started = {};
  std::vector<RankOutcome> ranks = {};
  std::optional<Injection> injection = {};
  // Unset if rank 0's init failed.
  std::optional<Platform> platform = {};
  // Whether the trial's deadline passed.
  bool hung = false;
  // Processes that ended in a way that the trial did not ask for.
  std::vector<std::string> crashes = {};
  std::vector<std::string> leftovers = {};
  // The longest that the supervisor itself was kept from running.
  absl::Duration longest_gap = {};
};

}  // namespace funcol::tools::faults
