#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "faults/trial.h"

namespace funcol::tools::faults {

// Multiplies the timeout of a trial in which no call should time out.
inline constexpr int kPatientFactor = 16;

struct TrialOptions {
  // Any of kKill, kStall, kMismatch and, with `hosts`, kCut. Half of the stalls become pauses.
  std::vector<FaultKind> kinds = {};
  // At least 2.
  int ranks = 0;
  // Random for each trial if unset.
  std::optional<MeshSpec> mesh = {};
  uint64_t seed = 0;
  // For trials in which a call may time out.
  absl::Duration timeout = {};
  bool threads = false;
  bool on_gpus = false;
  // Whether the rank's own threads read an input. A GPU or the kernel would not trip a tripwire.
  bool copies_in_process = true;
  // Damages trial 0.
  bool corrupt = false;
  // As in Trial.
  std::vector<int> hosts = {};
};

// A seed and an index give the same trial on every machine.
Trial generate_trial(const TrialOptions& options, int64_t index);

}  // namespace funcol::tools::faults
