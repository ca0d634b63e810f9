// Decides whether a trial passed. An error is judged by its code and its FailureCause. Its words
// are then checked as a test would check them, since a user must be told the culprit too.
#pragma once

#include <absl/time/time.h>

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "faults/observation.h"
#include "faults/trial.h"

namespace funcol::tools::faults {

enum class Violation {
  kHang,
  kWrongValue,
  kWrongCulprit,
  // An error with the wrong code or no cause, or a missing error.
  kWrongError,
  kCrash,
  kLeftBehind,
};

// Indexed by Violation.
inline constexpr std::array<std::string_view, 6> kViolationNames = {
    "hang", "wrong_value", "wrong_culprit", "wrong_error", "crash", "left_behind"};

struct Finding {
  Violation violation = Violation::kHang;
  std::string message = {};
};

struct TrialResult {
  // Empty if the trial passed.
  std::vector<Finding> findings = {};
  // The moment that the fault really hit, or how the calls differed.
  std::string circumstance = {};
  // From the fault to each survivor's first error; for a stall, less the timeout.
  std::vector<absl::Duration> detection_times = {};
  // Whether the trial failed only in ways that a timeout explains, on a machine that was so busy
  // that a bystander may really have been late.
  bool inconclusive = false;
};

TrialResult check_trial(const Trial& trial, const Observation& seen);

}  // namespace funcol::tools::faults
