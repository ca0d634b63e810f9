#pragma once

#include <absl/time/time.h>

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "faults/checker.h"
#include "stress/run_summary.h"

namespace funcol::tools::faults {

// The trials of one kind of fault and one circumstance.
struct Tally {
  int64_t trials = 0;
  int64_t failed = 0;
  // Of the trials that passed.
  std::vector<absl::Duration> detection_times = {};
};

struct FaultReport {
  void count(FaultKind kind, const TrialResult& result);

  RunSummary run = {};
  absl::Duration timeout = {};
  // How many ranks each host has, if the trials make hosts.
  std::vector<int> hosts = {};
  // Whether the run ended early for having too many failures.
  bool gave_up = false;
  // Inconclusive attempts, each of which was repeated.
  int64_t repeats = 0;
  // Indexed by Violation: how many trials had that violation.
  std::array<int64_t, kViolationNames.size()> violations = {};
  std::map<std::pair<FaultKind, std::string>, Tally> tallies = {};
};

std::string heading_of(const FaultReport& report);
// `command` is the words of the command that runs the failed trial alone.
FailureAccount account_of(const std::string& id, const Trial& trial, const TrialResult& result,
                          const std::string& folder, const std::vector<std::string>& command);
// Leaves out the failures' accounts, which are printed as they come.
std::string summary_of(const FaultReport& report);
std::string json_of(const FaultReport& report);

}  // namespace funcol::tools::faults
