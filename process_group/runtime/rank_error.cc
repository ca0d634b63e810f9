#include "runtime/rank_error.h"

#include <algorithm>
#include <utility>

#include "base/deadline.h"
#include "diagnostics/failure_messages.h"

namespace funcol::detail {
namespace {

constexpr size_t kMostKept = 64;
// One loss can fail all of a rank's groups, so this is far more than a program holds at once.
constexpr size_t kMostKnownGroups = 4096;

// `in_trouble` says that no call has succeeded since the rank's last failure. A rank dies once, but
// it can leave one group now and another much later.
bool have_one_cause(const absl::Status& earlier, const absl::Status& later, bool in_trouble) {
  if (earlier == later) return true;
  const FailureCause first = cause_of(earlier);
  const FailureCause second = cause_of(later);
  if (first.is_loss() && second.is_loss()) {
    const bool both_died = first.kind == second.kind && first.kind == FailureCause::Kind::kDied;
    return (both_died || in_trouble) && std::ranges::includes(first.ranks, second.ranks);
  }
  return !first.cycle.empty() && std::ranges::is_permutation(first.cycle, second.cycle);
}

// What to post in place of `posted` once `later` has happened too. The first cause stays, except
// that the loss of a rank outweighs any other, and that no lost rank is forgotten.
absl::Status combine(const absl::Status& posted, const absl::Status& later) {
  const FailureCause first = cause_of(posted);
  const FailureCause second = cause_of(later);
  if (!second.is_loss()) return posted;
  if (!first.is_loss()) return later;
  if (std::ranges::includes(first.ranks, second.ranks)) return posted;
  if (std::ranges::includes(second.ranks, first.ranks)) return later;
  return successive_losses(posted, later);
}

}  // namespace

void RankError::record(const absl::Status& cause, Publish when) {
  const std::lock_guard lock(mutex_);
  ++failures_;
  if (unacknowledged_.size() == kMostKept) unacknowledged_.pop_front();
  unacknowledged_.push_back(cause);
  if (when == Publish::kAtOnce) return post(cause, monotonic_now());
  if (!posted_.load(std::memory_order_relaxed)) cause_ = cause;
}

std::shared_ptr<const RememberedError> RankError::remember(const absl::Status& error) {
  const std::lock_guard lock(mutex_);
  const auto earlier = std::ranges::find_if(remembered_, [&](const auto& known) {
    return have_one_cause(known->error(), error, posted_.load(std::memory_order_relaxed));
  });
  auto added = std::make_shared<const RememberedError>(
      error, world_rank_, earlier != remembered_.end() ? earlier->get() : nullptr);
  if (remembered_.size() == kMostKept) remembered_.pop_front();
  return remembered_.emplace_back(std::move(added));
}

void RankError::publish_withheld(const absl::Status& cause) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(unacknowledged_, cause) > 0) post(cause, monotonic_now());
}

void RankError::publish(const absl::Status& error, absl::Duration since) {
  const std::lock_guard lock(mutex_);
  post(error, since);
}

void RankError::acknowledge(const absl::Status& error) {
  if (failures() == 0) return;
  const std::lock_guard lock(mutex_);
  if (std::erase(unacknowledged_, error) == 0) return;
  // Calls that were queued earlier may have succeeded since, and retracted the error.
  post(error, monotonic_now());
  const FailureCause cause = cause_of(error);
  if (!cause.is_loss()) return;
  for (const int rank : cause.ranks) known_losses_.emplace(rank, epoch());
  known_groups_.emplace(cause.group, epoch());
  if (known_groups_.size() > kMostKnownGroups) {
    const auto known_since = [](const auto& known) { return known.second; };
    known_groups_.erase(std::ranges::min_element(known_groups_, {}, known_since));
  }
}

void RankError::recover(absl::Span<const int> lost) {
  const std::lock_guard lock(mutex_);
  const Epoch now = ++epoch_;
  for (const int rank : lost) known_losses_.emplace(rank, now);
  unacknowledged_.clear();
  retract();
}

bool RankError::knew_of(const absl::Status& cause, Epoch called) const {
  const FailureCause loss = cause_of(cause);
  if (!loss.is_loss()) return false;
  const auto knew = [&](const auto& known_since, auto key) {
    const auto known = known_since.find(key);
    return known != known_since.end() && known->second <= called;
  };
  const std::lock_guard lock(mutex_);
  return knew(known_groups_, loss.group) ||
         std::ranges::all_of(loss.ranks, [&](int rank) { return knew(known_losses_, rank); });
}

absl::Status RankError::last_cause() const {
  const std::lock_guard lock(mutex_);
  return cause_;
}

absl::Status RankError::current() const {
  const std::lock_guard lock(mutex_);
  return posted_.load(std::memory_order_relaxed) ? cause_ : absl::OkStatus();
}

void RankError::post(const absl::Status& cause, absl::Duration since) {
  ++epoch_;
  const bool posted = posted_.load(std::memory_order_relaxed);
  absl::Status combined = posted ? combine(cause_, cause) : cause;
  if (posted && combined == cause_) return;
  cause_ = std::move(combined);
  control_.post_error(cause_, since);
  posted_.store(true, std::memory_order_relaxed);
}

void RankError::retract() {
  if (posted_.exchange(false, std::memory_order_relaxed)) control_.post_error({}, {});
}

void RankError::end_if_unchanged(Epoch called) {
  const std::lock_guard lock(mutex_);
  if (called == epoch()) retract();
}

}  // namespace funcol::detail
