#pragma once

#include <string>

#include "stress/report.h"
#include "workload/job/job.h"

namespace funcol::tools {

// Reruns a failed Program or LayoutProgram, and shrinks the program if it fails again. The result
// has no file yet.
template <class AnyProgram>
StressFailure investigate(Job& job, const AnyProgram& program, const std::string& id,
                          const Verdict& verdict);

}  // namespace funcol::tools
