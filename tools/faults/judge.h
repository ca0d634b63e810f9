#pragma once

#include <absl/time/time.h>

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "faults/observation.h"
#include "faults/trial.h"

namespace funcol::tools::faults {

enum class Harm {
  kHang,
  kWrongValue,
  kWrongCulprit,
  // An error with the wrong code or no cause, or none where one is due.
  kWrongError,
  kCrash,
  kLeftBehind,
};

// By Harm.
inline constexpr std::array<std::string_view, 6> kHarmNames = {
    "hang", "wrong_value", "wrong_culprit", "wrong_error", "crash", "left_behind"};

struct Finding {
  Harm harm = Harm::kHang;
  std::string message = {};
};

struct Judgement {
  // None if the trial passed.
  std::vector<Finding> findings = {};
  // The moment that the fault really hit, or how the calls differed.
  std::string circumstance = {};
  // From the fault to each survivor's first error; for a stall, less the timeout.
  std::vector<absl::Duration> detection_times = {};
  // Whether it failed only in ways that a timeout explains, on a machine that was so busy that a
  // bystander may really have been late.
  bool inconclusive = false;
};

Judgement judge(const Trial& trial, const Observation& seen);

}  // namespace funcol::tools::faults
