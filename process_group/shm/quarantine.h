#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "base/fork.h"
#include "memory/memory.h"

namespace funcol::detail::shm {

// Holds the shared memory of transfers that failed midway. A paused rank may wake and still read an
// input or write a result, so neither is reused or written until every rank has stopped.
class Quarantine {
 public:
  static Quarantine& instance() { return process_local<Quarantine>(); }

  // `all_stopped` must own whatever it reads, since it may outlive the world.
  void add(std::vector<Ref<Memory>> exposed, std::function<bool()> all_stopped);
  // Lets go of what no rank can touch any more. If anything is left, a thread goes on looking until
  // nothing is, since this process may never make or leave another group.
  void sweep();

 private:
  struct Case {
    std::vector<Ref<Memory>> exposed;
    std::function<bool()> all_stopped;
  };

  // With the mutex held. Returns whether any case is left.
  bool release_stopped();
  void sweep_until_empty();

  std::mutex mutex_;
  std::vector<Case> cases_;
  bool has_sweeper_ = false;
};

}  // namespace funcol::detail::shm
