#pragma once

#include <mutex>
#include <vector>

#include "base/fork.h"
#include "memory/memory.h"
#include "shm/segment.h"

namespace funcol::detail::shm {

// Holds the shared memory of transfers that failed midway. A paused rank may wake and still read an
// input or write a result, so neither is reused or written until every rank has stopped.
class Quarantine {
 public:
  static Quarantine& instance() { return process_local<Quarantine>(); }

  void add(Segment segment, std::vector<Ref<Memory>> exposed);
  // Lets go of what no rank can touch any more.
  void sweep();

 private:
  struct Case {
    Segment segment;
    std::vector<Ref<Memory>> exposed;
  };

  std::mutex mutex_;
  std::vector<Case> cases_;
};

}  // namespace funcol::detail::shm
