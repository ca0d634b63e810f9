#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "faults/trial.h"

namespace funcol::tools::faults {

// For the timeout of a trial in which nothing should wait for it.
inline constexpr int kPatientFactor = 16;

struct TrialOptions {
  // Of kKill, kStall and kMismatch. Half of the stalls become pauses.
  std::vector<FaultKind> kinds = {};
  // At least 2.
  int ranks = 0;
  // Random for each trial if unset.
  std::optional<MeshSpec> mesh = {};
  uint64_t seed = 0;
  // For trials that may have to wait for it.
  absl::Duration timeout = {};
  bool threads = false;
  bool on_gpus = false;
  // A trap in the input springs only if neither a GPU nor the kernel reads it.
  bool copies_in_process = true;
  // Damages trial 0.
  bool corrupt = false;
};

// The same on every machine.
Trial generate_trial(const TrialOptions& options, int64_t index);

}  // namespace funcol::tools::faults
