#pragma once

#include <optional>

#include "base/dtype_dispatch.h"
#include "stress/random.h"
#include "workload/program/plan.h"

namespace funcol::tools {

using detail::kAllDTypes;
using detail::kAllReduceOps;

// The fill whose floats give one sum or product in any order, where `op` makes one.
Fill exact_fill(DType dtype, ReduceOp op);

// For values that are reduced with `op`, or else only moved.
Fill draw_fill(Random& random, DType dtype, std::optional<ReduceOp> op, bool any_order);

// Puts `step` on the world, or more often on one mesh dim that has several ranks.
void draw_plain_group(Random& random, const MeshSpec& mesh, Step& step);

struct StepOptions {
  // Whether groups come from draw_plain_group, in place of any combination of mesh dims and
  // of subgroups.
  bool plain_groups = false;
  // The earliest step whose results may be inputs.
  int first_source = 0;
  // Leaves out what only the host can do.
  bool on_gpus = false;
  // Whether most steps are point-to-point, so that the messages of several steps meet.
  bool mostly_messages = false;
};

// A step to follow the plan's steps. The plan may refuse it, as too large or because the earlier
// results that it takes have the wrong shapes.
Step draw_step(Random& random, const Plan& plan, StepOptions options = {});

}  // namespace funcol::tools
