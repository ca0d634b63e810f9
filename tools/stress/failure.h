#pragma once

#include <optional>
#include <string>

#include "stress/run_summary.h"
#include "workload/job/job.h"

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

// Reruns a failed Program or LayoutProgram, and shrinks the program if it fails again. The result
// has no file yet.
template <class AnyProgram>
StressFailure investigate(Job& job, const AnyProgram& program, const std::string& id,
                          const Verdict& verdict);

FailureAccount account_of(const StressFailure& failure, const RunSummary& run);

}  // namespace funcol::tools
