#pragma once

#include <cstdint>
#include <vector>

#include "trace/history.h"

namespace funcol::tools::flight {

// Moves all times to the clock of the first record's host, and sets `clock_leads`. The ranks of a
// call finish it at about the same moment, however far apart they began, and that gives the leads.
void align_clocks(History& history);

// `values` must not be empty.
int64_t median(std::vector<int64_t> values);

}  // namespace funcol::tools::flight
