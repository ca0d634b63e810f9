#pragma once

#include <array>
#include <optional>

#include "base/dtype_dispatch.h"
#include "stress/random.h"
#include "workload/program/plan.h"

namespace funcol::tools {

using detail::kAllDTypes;
inline constexpr std::array kAllOps = detail::kAllReduceOps;

// The fill whose floats give one sum or product in any order, where `op` makes one.
Fill exact_fill(DType dtype, ReduceOp op);

// For values that are reduced with `op`, or else only moved.
Fill draw_fill(Random& random, DType dtype, std::optional<ReduceOp> op, bool any_order);

// A step to follow those of `plan`. One that takes earlier results may not suit their shapes, and
// any may be too large, so the plan may refuse it.
Step draw_step(Random& random, const Plan& plan);

}  // namespace funcol::tools
