#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <utility>

#include "workload/layouts/layout_program.h"
#include "workload/program/plan.h"

namespace funcol::tools {

enum class RerunResult { kStillFails, kDoesNotFail, kGiveUp };

// What both shrinkers try: the fractions that a length is cut to, and plainer ways to wait.
inline constexpr std::array<std::pair<int, int>, 4> kShorterFractions = {
    {{0, 1}, {1, 2}, {7, 8}, {63, 64}}};
constexpr std::array<void (*)(Part&), 4> kPlainerTimings = {
    [](Part& part) { part.delay_us = 0; },
    [](Part& part) { part.lag = 0; },
    [](Part& part) { part.waiting = Waiting::kWait; },
    [](Part& part) { part.check_first = false; },
};

inline constexpr int64_t kMostExplicitElements = 64;

// Makes a generated program smaller and plainer for as long as `rerun` says that it still fails.
// `rerun` sees only valid programs.
Program shrink(const Plan& plan, absl::FunctionRef<RerunResult(const Program&)> rerun);
LayoutProgram shrink(const LayoutProgram& program,
                     absl::FunctionRef<RerunResult(const LayoutProgram&)> rerun);

// The same program, with the values of its small inputs written out.
Program with_explicit_data(Program program);
LayoutProgram with_explicit_data(LayoutProgram program);

}  // namespace funcol::tools
