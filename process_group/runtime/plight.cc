#include "runtime/plight.h"

#include "base/deadline.h"

namespace funcol::detail {

int count_gone(Backend& backend) {
  int gone = 0;
  for (int rank = 0; rank < backend.size(); ++rank) {
    gone += backend.presence(rank) != Presence::kPresent ? 1 : 0;
  }
  return gone;
}

void Plight::suffer(const absl::Status& cause) {
  const std::lock_guard lock(mutex_);
  failures_.store(failures() + 1, std::memory_order_relaxed);
  post(cause);
}

void Plight::hear(const absl::Status& error) {
  if (failures() == 0 || absl::IsInvalidArgument(error)) return;
  const std::lock_guard lock(mutex_);
  stamp_.store({stamp().epoch, count_gone(backend_)}, std::memory_order_relaxed);
  // Calls that were queued before it heard may have succeeded since, and ended the plight.
  post(cause_);
}

void Plight::recover() {
  const std::lock_guard lock(mutex_);
  stamp_.store({stamp().epoch, count_gone(backend_)}, std::memory_order_relaxed);
  retract();
}

absl::Status Plight::cause() const {
  const std::lock_guard lock(mutex_);
  return cause_;
}

void Plight::post(const absl::Status& cause) {
  stamp_.store({stamp().epoch + 1, stamp().known_gone}, std::memory_order_relaxed);
  // The first cause stays, except that the loss of a rank outweighs any other.
  const bool graver = absl::IsUnavailable(cause) && !absl::IsUnavailable(cause_);
  if (posted_.load(std::memory_order_relaxed) && !graver) return;
  cause_ = cause;
  PlightReport report{.code = cause.code(), .since = monotonic_now(), .message = {}};
  report.message.assign({cause.message().data(), cause.message().size()});
  backend_.post_plight(report);
  posted_.store(true, std::memory_order_relaxed);
}

void Plight::retract() {
  if (posted_.exchange(false, std::memory_order_relaxed)) backend_.post_plight({});
}

void Plight::end_if_unchanged(Stamp called) {
  const std::lock_guard lock(mutex_);
  if (called.epoch == stamp().epoch) retract();
}

}  // namespace funcol::detail
