#include "shm/quarantine.h"

#include <utility>

namespace funcol::detail::shm {

void Quarantine::add(std::vector<Ref<Memory>> exposed, std::function<bool()> all_stopped) {
  const std::lock_guard lock(mutex_);
  cases_.push_back({std::move(exposed), std::move(all_stopped)});
}

void Quarantine::sweep() {
  const std::lock_guard lock(mutex_);
  std::erase_if(cases_, [](const Case& held) { return held.all_stopped(); });
}

}  // namespace funcol::detail::shm
