#include "shm/quarantine.h"

#include <utility>

namespace funcol::detail::shm {

void Quarantine::add(Segment segment, std::vector<Ref<Memory>> exposed) {
  const std::lock_guard lock(mutex_);
  cases_.push_back({std::move(segment), std::move(exposed)});
}

void Quarantine::sweep() {
  const std::lock_guard lock(mutex_);
  std::erase_if(cases_, [](const Case& held) {
    for (int rank = 0; rank < held.segment.size(); ++rank) {
      if (!held.segment.member(rank).stopped.load(std::memory_order_acquire)) return false;
    }
    return true;
  });
}

}  // namespace funcol::detail::shm
