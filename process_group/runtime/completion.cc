#include "funcol/process_group/detail/completion.h"

#include <memory>
#include <utility>

#include "base/small_blocks.h"
#include "runtime/callback_scope.h"
#include "runtime/device_queue.h"
#include "runtime/uncollected_errors.h"

namespace funcol::detail {

using Listener = CallbackScope::Task;

void* Completion::operator new(size_t bytes) { return SmallBlocks::allocate(bytes); }

void Completion::operator delete(void* block, size_t bytes) {
  SmallBlocks::deallocate(block, bytes);
}

void Completion::on_ready(UniqueFunction<void()> listener, const Completion* dependent) {
  auto* added = new Listener{std::move(listener), listeners_.load(), dependent};
  while (added->next != this) {
    if (listeners_.compare_exchange_weak(added->next, added)) return;
  }
  std::unique_ptr<Listener>(added)->run();
}

void Completion::for_each_dependent(absl::FunctionRef<void(const Completion&)> visit) const {
  for (const void* next = listeners_.load(); next != nullptr && next != this;) {
    const auto* listener = static_cast<const Listener*>(next);
    if (listener->dependent != nullptr) visit(*listener->dependent);
    next = listener->next;
  }
}

void Completion::finish(absl::Status status) {
  if (!status.ok()) [[unlikely]] {
    retain_error(status);
  }
  status_ = std::move(status);
  Listener* oldest = nullptr;
  for (void* newest = listeners_.exchange(this); newest != nullptr;) {
    auto* listener = static_cast<Listener*>(newest);
    newest = std::exchange(listener->next, oldest);
    oldest = listener;
  }
  if (oldest == nullptr) return drop(kProducer);
  const CallbackScope scope;
  while (oldest != nullptr) {
    CallbackScope::run_inside(std::exchange(oldest, static_cast<Listener*>(oldest->next)));
  }
  // The producer's share keeps the Completion alive for the listeners.
  CallbackScope::run_inside(new Listener{[this] { drop(kProducer); }, nullptr});
}

bool Completion::enqueued() const { return launch_ != nullptr && launch_->enqueued(); }

// Acquire and release order every holder's accesses before the deletion.
void Completion::drop(uint32_t share) {
  // The value goes on the last consumer's thread, where the value's streams still exist and a group
  // that the value holds may be drained.
  if (share == kConsumer && (origin_ || enqueued()) && consumers() == 1) {
    drop_value();
    origin_ = {};
  }
  if (shares_.load(std::memory_order_acquire) == share ||
      shares_.fetch_sub(share, std::memory_order_acq_rel) == share) {
    if (!status_.ok()) [[unlikely]] {
      release_error(status_);
    }
    delete this;
  }
}

}  // namespace funcol::detail
