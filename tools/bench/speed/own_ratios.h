#pragma once

#include "funcol/process_group/process_group.h"

namespace funcol::tools::speed {

// Prints the figures that compare funcol with itself: dtypes, dims, coalescing, overlap, memory and
// the cost of waiting.
void print_own_ratios(const ProcessGroup& world);

}  // namespace funcol::tools::speed
