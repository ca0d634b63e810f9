#pragma once

#include <absl/functional/function_ref.h>

#include "cases/program/plan.h"

namespace funcol::tools {

enum class TrialResult { kStillFails, kDoesNotFail, kGiveUp };

// Makes a generated program smaller and plainer for as long as `trial` says that it still fails.
// `trial` sees only valid programs.
Program shrink(const Plan& plan, absl::FunctionRef<TrialResult(const Program&)> trial);

// The same program, with the values of its small inputs written out.
Program with_explicit_data(Program program);

}  // namespace funcol::tools
