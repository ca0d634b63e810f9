#pragma once

#include <iosfwd>

#include "trace/history.h"

namespace funcol::tools::flight {

// Writes Chrome's trace-event JSON, with a process for each rank and a thread for each of its
// groups. A thread's slices may only nest, so calls that overlap get further threads.
void write_timeline(const History& history, std::ostream& out);

}  // namespace funcol::tools::flight
