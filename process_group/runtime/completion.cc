#include "funcol/process_group/detail/completion.h"

#include <memory>
#include <utility>

namespace funcol::detail {
namespace {

struct Listener {
  absl::AnyInvocable<void()> run;
  void* next;
};

}  // namespace

void Completion::on_ready(absl::AnyInvocable<void()> listener) {
  auto* added = new Listener{std::move(listener), listeners_.load()};
  while (added->next != this) {
    if (listeners_.compare_exchange_weak(added->next, added)) return;
  }
  std::unique_ptr<Listener>(added)->run();
}

void Completion::finish(absl::Status status) {
  status_ = std::move(status);
  Listener* oldest = nullptr;
  for (void* newest = listeners_.exchange(this); newest != nullptr;) {
    auto* listener = static_cast<Listener*>(newest);
    newest = std::exchange(listener->next, oldest);
    oldest = listener;
  }
  while (oldest != nullptr) {
    const std::unique_ptr<Listener> listener(oldest);
    oldest = static_cast<Listener*>(listener->next);
    listener->run();
  }
  drop(kProducer);
}

// Acquire and release order every holder's accesses before the deletion.
void Completion::drop(uint32_t share) {
  if (shares_.load(std::memory_order_acquire) == share ||
      shares_.fetch_sub(share, std::memory_order_acq_rel) == share) {
    delete this;
  }
}

}  // namespace funcol::detail
