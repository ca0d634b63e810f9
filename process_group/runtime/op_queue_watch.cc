// Finding out why a queue is stalled.
#include <absl/time/clock.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "diagnostics/hang_analyzer.h"
#include "runtime/communicator.h"
#include "runtime/op_queue.h"
#include "transport/probe_timing.h"

namespace funcol::detail {
namespace {

// A cycle that cannot end is reported after this long, if the timeout is longer. The wait allows
// for a thread that has yet to make its first call.
constexpr absl::Duration kDeadlockDelay = absl::Seconds(5);
constexpr absl::Duration kDeadlockSearchGap = absl::Seconds(1);

}  // namespace

void OpQueue::mark_awaited(absl::FunctionRef<bool(const Operation&)> is_awaited,
                           absl::Duration now) {
  awaited_ = false;
  first_awaited_ = nullptr;
  for (Operation* call = head_; call != nullptr; call = call->queued.next) {
    std::optional<absl::Duration>& since = call->queued.awaited_since;
    since = is_awaited(*call) ? std::optional(since.value_or(now)) : std::nullopt;
    if (since && !std::exchange(awaited_, true)) first_awaited_ = call;
  }
}

bool OpQueue::add_wait_to(WaitReport& report) {
  if (!started() || !stalled_since_ || has_only_refused_messages()) return false;
  const MissingRanks missing = this->missing();
  report.unsure |= missing.ranks.empty() && missing.in_transit;
  if (missing.ranks.empty() || report.waits.full()) return false;
  WaitReport::Wait wait{.since = *stalled_since_,
                        .confirmed = std::min(report.written, missing.confirmed),
                        .call_id = context(subject(), {}).id(),
                        .awaited = awaited_,
                        .on_device = head_->device_sequence() != 0};
  wait.missing.append(world_ranks(missing.ranks));
  wait.call.assign(summary(subject()));
  report.waits.push_back(wait);
  return true;
}

void OpQueue::watch(absl::Duration now, bool rank_moved) {
  // An operand, or a turn on the GPU, may be at the end of a long line of this rank's other calls.
  const bool excused =
      !started() && (head_->operands_ready() || (rank_moved && !head_->call().timeout));
  if (has_only_refused_messages() || excused) return stalled_since_.reset();
  if (!stalled_since_) {
    stalled_since_ = now;
    overdue_since_.reset();
    next_poll_ = now + 2 * kShortestProbeGap;
    next_deadlock_search_ = now + kDeadlockDelay;
    return;
  }
  if (awaited_) {
    const int64_t now_ns = absl::GetCurrentTimeNanos();
    std::optional<WaitInterval>& waited = subject().queued.waited;
    waited = WaitInterval{waited ? waited->from_ns : now_ns, now_ns};
  } else if (patient_calls_ > 0 && patient_calls_ == calls_) {
    return;
  }
  absl::Status cause = started() ? find_departure() : find_stuck_operand(now);
  if (cause.ok() && started()) cause = find_failure_elsewhere(now);
  if (cause.ok() && started()) cause = find_lateness(now);
  if (!cause.ok()) group_.health().fail(cause, when_to_publish());
}

// The group's timeout counts double, so that an operand that times out itself can say why.
absl::Status OpQueue::find_stuck_operand(absl::Duration now) {
  const absl::Duration timeout = head_->call().timeout.value_or(2 * group_.timeout());
  if (now - *stalled_since_ < timeout) return absl::OkStatus();
  return stuck_operand(context(), timeout);
}

absl::Status OpQueue::find_departure() {
  std::vector<int> gone;
  bool needed = false;
  for (int rank = 0; rank < std::ssize(members_); ++rank) {
    const Presence presence = group_.membership().presence(members_[rank]);
    if (presence == Presence::kPresent) continue;
    gone.push_back(members_[rank]);
    // Asked afterwards, since a rank may do its part and go between the two questions.
    needed = needed || needs(rank, presence);
  }
  if (!needed) return absl::OkStatus();
  std::vector<RankState> states;
  states.reserve(gone.size());
  for (const int member : gone) states.push_back(group_.state_of(member));
  return blame_departures(states, std::bind_front(&OpQueue::was_known, this), group_.key(),
                          context().full_summary());
}

absl::Status OpQueue::find_failure_elsewhere(absl::Duration now) {
  const bool has_failures = group_.engine().control().failures() > 0;
  if (has_failures || now >= next_deadlock_search_ - kDeadlockSearchGap) poll_peers(now);
  if (has_failures) {
    if (const auto peer =
            analyzer(now).propagated_error(std::bind_front(&OpQueue::was_known, this))) {
      // The peer's timestamp is kept, so that the earliest cause wins.
      if (when_to_publish() == Publish::kAtOnce)
        group_.engine().rank_error().publish(peer->error, peer->error_since);
      return peer->error;
    }
  }
  if (now < next_deadlock_search_ || !awaited_) return absl::OkStatus();
  next_deadlock_search_ = now + kDeadlockSearchGap;
  return analyzer(now).deadlock();
}

void OpQueue::note_new_calls(absl::Duration now) {
  if (newest_seen_ == nullptr) shortest_timeout_ = absl::InfiniteDuration();
  for (Operation* operation = newest_seen_ != nullptr ? newest_seen_->queued.next : head_;
       operation != nullptr; operation = operation->queued.next) {
    if (!operation->queued.first_seen) {
      operation->queued.first_seen = operation == head_ ? *stalled_since_ : now;
    }
    shortest_timeout_ =
        std::min(shortest_timeout_, operation->call().timeout.value_or(group_.timeout()));
    newest_seen_ = operation;
  }
}

// A call's time runs while the queue is stalled, also if the call is not yet first in line.
absl::Status OpQueue::find_lateness(absl::Duration now) {
  note_new_calls(now);
  // The queue may be long, so it is searched only when some call's time is nearly up.
  const absl::Duration stalled = now - *stalled_since_;
  if (stalled + suspicious_silence(shortest_timeout_) < shortest_timeout_) return absl::OkStatus();
  shortest_timeout_ = absl::InfiniteDuration();
  absl::Status cause;
  bool overdue = false;
  for (Operation* operation = head_; operation != nullptr; operation = operation->queued.next) {
    const absl::Duration timeout = operation->call().timeout.value_or(group_.timeout());
    const Operation::Queued& queued = operation->queued;
    const absl::Duration since = operation->call().timeout_from_wait
                                     ? queued.awaited_since.value_or(now)
                                     : *queued.first_seen;
    const absl::Duration waited = std::min(now - since, stalled);
    shortest_timeout_ = std::min(shortest_timeout_, timeout);
    // A refused message may have no counterpart.
    if (overdue || (point_to_point() && operation->role() == Operation::Role::kRefusal)) continue;
    overdue = waited >= timeout;
    if (overdue) {
      if (!overdue_since_) overdue_since_ = now;
      cause = analyzer(now).timeout(timeout, *overdue_since_,
                                    std::bind_front(&OpQueue::was_known, this));
    } else if (waited + suspicious_silence(timeout) >= timeout) {
      // So that a paused rank's silence has lasted long enough when time runs out.
      poll_peers(now);
    }
  }
  return cause;
}

void OpQueue::poll_peers(absl::Duration now) {
  if (now < next_poll_) return;
  next_poll_ = now + probe_gap(now - *stalled_since_);
  analyzer(now).poll_peers();
}

HangAnalyzer OpQueue::analyzer(absl::Duration now) {
  MissingRanks missing = this->missing();
  missing.ranks = world_ranks(missing.ranks);
  return {group_.engine().control(),
          {context(subject(), {}), [this] { return context(); },
           [this] { return summary(subject()); }, std::move(missing), *stalled_since_},
          now};
}

bool OpQueue::was_known(const absl::Status& error) const {
  return group_.engine().rank_error().knew_of(error, head_->queued.epoch);
}

}  // namespace funcol::detail
