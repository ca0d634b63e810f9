#pragma once

#include "stress/random.h"
#include "workload/program/plan.h"

namespace funcol::tools {

// Gives tags, turns and receives from any rank to a point-to-point step that is complete but for
// those. It changes inputs and ways of waiting where such a receive needs that.
void draw_deliveries(Random& random, const Plan& plan, Step& step);

}  // namespace funcol::tools
