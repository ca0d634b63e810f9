#include "runtime/observer.h"

#include "runtime/operation.h"

namespace funcol::detail {

// Observers need not end in the reverse of their order.
Observer::~Observer() {
  Observer** link = &innermost_;
  while (*link != nullptr && *link != this) link = &(*link)->outer_;
  if (*link == this) *link = outer_;
}

void Observer::tell_calls(const ProcessGroup& group, absl::Span<Request> requests,
                          Completion* joined) {
  for (Observer* observer = innermost_; observer != nullptr; observer = observer->outer_) {
    observer->on_calls(group, requests, joined);
  }
}

void Observer::tell_use(const Completion& work, absl::Duration blocked) {
  for (Observer* observer = innermost_; observer != nullptr; observer = observer->outer_) {
    observer->on_use(work, blocked);
  }
}

}  // namespace funcol::detail
