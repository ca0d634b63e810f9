#pragma once

#include <absl/time/time.h>

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "common/platform.h"
#include "faults/judge.h"

namespace funcol::tools::faults {

struct FailedTrial {
  std::string id = {};
  // The fault, in words.
  std::string fault = {};
  std::vector<Finding> findings = {};
  std::string folder = {};
  // The words of the command that runs it alone.
  std::vector<std::string> command = {};
};

// The trials of one kind of fault and one circumstance.
struct Tally {
  int64_t trials = 0;
  int64_t failed = 0;
  // Of the trials that passed.
  std::vector<absl::Duration> detection_times = {};
};

struct FaultReport {
  void count(FaultKind kind, const Judgement& judgement);

  uint64_t seed = 0;
  int ranks = 0;
  Platform platform = {};
  bool threads = false;
  absl::Duration timeout = {};
  absl::Duration elapsed = {};
  bool interrupted = false;
  // Whether it ended early for having too many failures.
  bool gave_up = false;
  int64_t passed = 0;
  // Inconclusive attempts, each followed by one with a longer timeout.
  int64_t repeats = 0;
  // By Harm, the trials that had it.
  std::array<int64_t, kHarmNames.size()> harms = {};
  std::map<std::pair<FaultKind, std::string>, Tally> tallies = {};
  std::vector<FailedTrial> failures = {};
};

std::string heading_of(const FaultReport& report);
std::string account_of(const FailedTrial& failure);
// It leaves out the failures' accounts, which are printed as they come.
std::string summary_of(const FaultReport& report);
std::string json_of(const FaultReport& report);
std::string junit_of(const FaultReport& report);

}  // namespace funcol::tools::faults
