#include "base/fork.h"

#include <pthread.h>

namespace funcol::detail {

ForkGuard::ForkGuard() : born_in_(generation_.load(std::memory_order_relaxed)) {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { generation_.fetch_add(1, std::memory_order_relaxed); });
}

}  // namespace funcol::detail
