// Finds cycles among stuck streams and blocked threads.
#pragma once

#include "scheduler.h"

namespace funcol::simulator {

struct BlockedThread {
  int device;
  std::string_view call;
  Awaited awaited;
};

// The members of a cycle in words, or nothing. Without `threads`, a cycle is a certain deadlock.
// With them it is a likely one: another thread of the same rank might still make the awaited call.
std::string find_wait_cycle(const std::vector<StreamPtr>& streams,
                            const std::vector<BlockedThread>& threads);

}  // namespace funcol::simulator
