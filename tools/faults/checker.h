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

inline constexpr absl::Duration kDeathNoticeLimit = absl::Seconds(1);

enum class Violation {
  kHang,
  kWrongValue,
  kWrongCulprit,
  // An error with the wrong code or no cause, or a missing error.
  kWrongError,
  kCrash,
  kLeftBehind,
  // Across hosts, a death that a rank heard of only after kDeathNoticeLimit.
  kLateError,
  // After a cut: several groups went on; none did, or the wrong one.
  kSecondSide,
  kWrongSurvivors,
};

// Indexed by Violation.
inline constexpr std::array<std::string_view, 9> kViolationNames = {
    "hang",        "wrong_value", "wrong_culprit", "wrong_error",    "crash",
    "left_behind", "late_error",  "second_side",   "wrong_survivors"};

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
  // Whether the trial failed only in ways that lateness explains, on a machine that was so busy
  // that a bystander may really have been late.
  bool inconclusive = false;
};

// Such as "UNAVAILABLE: rank 2 died".
std::string describe_error(const absl::Status& error);

TrialResult check_trial(const Trial& trial, const Observation& seen);

}  // namespace funcol::tools::faults
