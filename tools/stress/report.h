#pragma once

#include <optional>
#include <string>

#include "stress/coverage.h"
#include "stress/run_summary.h"
#include "workload/job/verdict.h"

namespace funcol::tools {

struct StressFailure {
  // A case's id, or "start" or "end" for a job that failed outside any case.
  std::string id = {};
  Verdict verdict = {};
  // What came of running the case again and shrinking it.
  std::string shrinking = {};
  // How the saved case fails, if it was shrunk.
  std::optional<Verdict> shrunk_verdict = {};
  // The saved case, and where it is; no file if it could not be written.
  std::string line = {};
  std::string file = {};
};

struct StressReport {
  RunSummary run = {};
  Coverage coverage = {};
  // A run ends at its first failure.
  std::optional<StressFailure> failure = {};
};

std::string report_text(const StressReport& report);
std::string report_json(const StressReport& report);
std::string report_junit(const StressReport& report);

}  // namespace funcol::tools
