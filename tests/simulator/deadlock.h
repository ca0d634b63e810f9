// Finds cycles among stuck streams and blocked threads.
#pragma once

#include "scheduler.h"

namespace funcol::simulator {

struct BlockedThread {
  int device;
  std::string_view call;
  Awaited awaited;
};

// Describes a wait cycle, or returns "" if there is none. A cycle of streams alone is a certain
// deadlock. A cycle through `threads` is only likely to be a deadlock, since another thread of the
// same rank might still make the awaited call.
std::string find_wait_cycle(const std::vector<StreamPtr>& streams,
                            const std::vector<BlockedThread>& threads);

}  // namespace funcol::simulator
