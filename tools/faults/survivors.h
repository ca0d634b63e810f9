#pragma once

#include <vector>

#include "faults/checker.h"

namespace funcol::tools::faults {

// Judges what shrink gave the ranks after a cut. Exactly one group must go on: a majority, or half
// of the ranks with rank 0 among them, which holds whole hosts and every host that the cut spared.
std::vector<Finding> check_survivors(const Trial& trial, const Observation& seen);

}  // namespace funcol::tools::faults
