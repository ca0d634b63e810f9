#pragma once

#include <absl/functional/function_ref.h>

#include "workload/layouts/layout_program.h"
#include "workload/program/program.h"

namespace funcol::tools {

enum class RerunResult { kStillFails, kDoesNotFail, kGiveUp };

template <class AnyProgram>
using Rerun = absl::FunctionRef<RerunResult(const AnyProgram&)>;

// Makes a generated program smaller and plainer for as long as `rerun` says that it still fails.
// `rerun` sees only valid programs.
Program shrink(const Program& program, Rerun<Program> rerun);
LayoutProgram shrink(const LayoutProgram& program, Rerun<LayoutProgram> rerun);

}  // namespace funcol::tools
