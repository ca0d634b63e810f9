#include "runtime/plight.h"

#include <algorithm>
#include <optional>

#include "base/deadline.h"
#include "runtime/diagnosis.h"

namespace funcol::detail {

void Plight::suffer(const absl::Status& cause) {
  constexpr size_t kMostUnheard = 64;
  const std::lock_guard lock(mutex_);
  failures_.store(failures() + 1, std::memory_order_relaxed);
  if (unheard_.size() == kMostUnheard) unheard_.pop_front();
  unheard_.push_back(cause);
  post(cause, monotonic_now());
}

void Plight::adopt(const PlightReport& report) {
  const std::lock_guard lock(mutex_);
  post(report.cause(), report.since);
}

void Plight::hear(const absl::Status& error) {
  if (failures() == 0) return;
  const std::lock_guard lock(mutex_);
  if (std::erase(unheard_, error) == 0) return;
  // Calls that were queued before it heard may have succeeded since, and ended the plight.
  post(error, monotonic_now());
  if (const std::optional<int> lost = lost_rank(error)) known_losses_.emplace(*lost, epoch());
}

void Plight::recover(absl::Span<const int> lost) {
  const std::lock_guard lock(mutex_);
  const Epoch now = advance();
  for (const int rank : lost) known_losses_.emplace(rank, now);
  unheard_.clear();
  retract();
}

bool Plight::knew_of(const absl::Status& cause, Epoch called) const {
  const std::optional<int> lost = lost_rank(cause);
  if (!lost) return false;
  const std::lock_guard lock(mutex_);
  const auto known = known_losses_.find(*lost);
  return known != known_losses_.end() && known->second <= called;
}

absl::Status Plight::last_cause() const {
  const std::lock_guard lock(mutex_);
  return cause_;
}

absl::Status Plight::current() const {
  const std::lock_guard lock(mutex_);
  return posted_.load(std::memory_order_relaxed) ? cause_ : absl::OkStatus();
}

void Plight::post(const absl::Status& cause, absl::Duration since) {
  advance();
  // The first cause stays, except that the loss of a rank outweighs any other.
  const bool graver = lost_rank(cause) && !lost_rank(cause_);
  if (posted_.load(std::memory_order_relaxed) && !graver) return;
  cause_ = cause;
  PlightReport report{.code = cause.code(), .since = since, .message = {}};
  report.message.assign({cause.message().data(), cause.message().size()});
  backend_.post_plight(report);
  posted_.store(true, std::memory_order_relaxed);
}

void Plight::retract() {
  if (posted_.exchange(false, std::memory_order_relaxed)) backend_.post_plight({});
}

Plight::Epoch Plight::advance() { return epoch_.fetch_add(1, std::memory_order_relaxed) + 1; }

void Plight::end_if_unchanged(Epoch called) {
  const std::lock_guard lock(mutex_);
  if (called == epoch()) retract();
}

}  // namespace funcol::detail
