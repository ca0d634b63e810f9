#include "base/fork.h"

#include <pthread.h>
#include <unistd.h>

#include <array>

namespace funcol::detail {
namespace {

// Each entry is a descriptor plus 1, or 0 if free. Ordering does not matter, since the child that
// reads the entries has one thread.
std::array<std::atomic<int>, 64> closed_on_fork{};

void close_in_child() {
  for (std::atomic<int>& place : closed_on_fork) {
    if (const int descriptor = place.exchange(0) - 1; descriptor >= 0) close(descriptor);
  }
}

}  // namespace

ForkGuard::ForkGuard() : created_in_(generation_.load(std::memory_order_relaxed)) {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { generation_.fetch_add(1, std::memory_order_relaxed); });
}

ClosedOnFork::ClosedOnFork(int descriptor) {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, close_in_child);
  for (std::atomic<int>& place : closed_on_fork) {
    if (int free = 0; place.compare_exchange_strong(free, descriptor + 1)) {
      place_ = &place;
      return;
    }
  }
}

ClosedOnFork::~ClosedOnFork() {
  if (place_ != nullptr) place_->store(0);
}

}  // namespace funcol::detail
