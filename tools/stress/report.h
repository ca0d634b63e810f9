#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string>

#include "common/platform.h"
#include "stress/coverage.h"
#include "workload/job/verdict.h"

namespace funcol::tools {

struct StressFailure {
  // A case's id, or "start" or "end" for a job that failed outside any case.
  std::string id = {};
  Verdict verdict = {};
  // What came of running it again and shrinking it.
  std::string shrinking = {};
  // How the saved case fails, if it is a shrunk one.
  std::optional<Verdict> shrunk_verdict = {};
  // The saved case, and where it is; no file if it could not be written.
  std::string line = {};
  std::string file = {};
};

struct StressReport {
  uint64_t seed = 0;
  int ranks = 0;
  bool threads = false;
  int64_t passed = 0;
  absl::Duration elapsed = {};
  bool interrupted = false;
  Coverage coverage = {};
  // A run ends at its first.
  std::optional<StressFailure> failure = {};
  // Unset if the ranks did not start.
  std::optional<Platform> platform = {};
};

std::string report_text(const StressReport& report);
std::string report_json(const StressReport& report);
std::string report_junit(const StressReport& report);

}  // namespace funcol::tools
