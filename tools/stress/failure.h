#pragma once

#include <string>

#include "stress/report.h"
#include "workload/job/job.h"
#include "workload/layouts/layout_program.h"
#include "workload/program/plan.h"

namespace funcol::tools {

// Reruns a failed case, and shrinks the case if it fails again. The result has no file yet.
StressFailure investigate(Job& job, const Plan& plan, const std::string& id,
                          const Verdict& verdict);
StressFailure investigate(Job& job, const LayoutProgram& program, const std::string& id,
                          const Verdict& verdict);

}  // namespace funcol::tools
