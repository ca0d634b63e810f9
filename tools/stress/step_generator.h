#pragma once

#include <array>
#include <optional>

#include "stress/random.h"
#include "workload/program/plan.h"

namespace funcol::tools {

inline constexpr std::array kAllDTypes = {DType::kBool,       DType::kUInt8,     DType::kInt8,
                                          DType::kInt32,      DType::kInt64,     DType::kFloat16,
                                          DType::kBFloat16,   DType::kFloat32,   DType::kFloat64,
                                          DType::kFloat8E4M3, DType::kFloat8E5M2};

inline constexpr std::array kAllOps = {ReduceOp::kSum,   ReduceOp::kAvg,   ReduceOp::kProduct,
                                       ReduceOp::kMin,   ReduceOp::kMax,   ReduceOp::kBitAnd,
                                       ReduceOp::kBitOr, ReduceOp::kBitXor};

// The fill whose floats give one sum or product in any order, where `op` makes one.
Fill exact_fill(DType dtype, ReduceOp op);

// For values that are reduced with `op`, or else only moved.
Fill draw_fill(Random& random, DType dtype, std::optional<ReduceOp> op, bool any_order);

// A step to follow those of `plan`. One that takes earlier results may not suit their shapes, and
// any may be too large, so the plan may refuse it.
Step draw_step(Random& random, const Plan& plan);

}  // namespace funcol::tools
