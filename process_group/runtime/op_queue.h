#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/time/time.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "diagnostics/failure_messages.h"
#include "runtime/batch_check.h"
#include "runtime/message_matcher.h"
#include "runtime/operation.h"
#include "runtime/rank_error.h"
#include "transport/backend.h"

namespace funcol::detail {

class Communicator;
class HangAnalyzer;

// Calls that run in order over one channel: a group's collectives, or its messages from one rank to
// another. Messages may change places to match by their tags. Receives from any rank have a queue
// with no channel, in which each waits until it can be handed to its sender's queue.
//
// Only the thread that drives the engine calls a queue, except where a method says otherwise.
class OpQueue {
 public:
  struct Turn {
    bool advanced = false;
    // A call whose outcome is set, for the engine to publish.
    std::unique_ptr<Operation> finished;
  };

  OpQueue(Communicator& group, Route route, std::unique_ptr<Channel> channel);
  // For receives from any rank. `senders` are the queues of the receives from each rank in turn.
  OpQueue(Communicator& group, std::vector<OpQueue*> senders);

  bool idle() const { return head_ == nullptr; }
  // Starts the call at once if it is first in line and not batched, but finishes nothing.
  void push(std::unique_ptr<Operation> operation);
  // For an idle queue: takes an InlineCall's operation, whose transfer last gave `step`.
  void adopt(std::unique_ptr<Operation> operation, TransferState step);
  // Does a bounded amount of work, and finishes one call at most.
  Turn step();
  // The oldest call, from which Queued::next leads to the others.
  const Operation* head() const { return head_; }
  // Whether the queue has not moved since an earlier `watch`.
  bool stalled() const { return stalled_since_.has_value(); }
  // Whether a thread is blocked in one of the calls, or in something that needs one.
  bool awaited() const { return awaited_; }
  void mark_awaited(absl::FunctionRef<bool(const Operation&)> is_awaited, absl::Duration now);
  // Whether any one of the ranks that the queue waits for would do.
  bool takes_any_rank() const { return route_.from_any_rank(); }
  // Returns false unless the queue has been stalled on other ranks since an earlier `watch`.
  bool add_wait_to(WaitReport& report);
  // Fails the group if the queue is stuck because a rank has gone or failed, or time has run out.
  // `rank_moved` says that some call of this rank has ended since the last look.
  void watch(absl::Duration now, bool rank_moved);
  // Empty unless a call that gives its caller an outcome is pending.
  std::string describe_pending_call() const;
  void record_pending(std::vector<CallRecord>& records) const;

  // Any thread may call the next four functions. Their atomics are relaxed: they only pace callers.
  void weigh(Operation& operation);
  // Whether calls that the caller has let go of are piling up.
  bool flooded() const;
  // Doubles what counts as a flood, until the queue is next idle.
  void raise_flood_level() { flood_doublings_.fetch_add(1, std::memory_order_relaxed); }
  // Changes when a call ends, and while a long call moves its data.
  uint64_t moves() const { return moves_.load(std::memory_order_relaxed); }

 private:
  friend class InlineCall;

  enum class State : uint8_t {
    kNew,         // The head has not begun.
    kRefused,     // The head gave an error in `begin`.
    kRunning,     // The head's transfer is on the channel.
    kBatching,    // A transfer of the BatchCheck is on the channel.
    kExplaining,  // The ranks disagreed, and are telling each other what they called.
    kStopped,     // The group has failed.
    kMatching,    // A round of the MessageMatcher is on the channel.
    kUnmatched,   // No message here has a counterpart yet.
  };

  // Whether the head depends only on other ranks.
  bool started() const {
    return state_ != State::kNew && state_ != State::kRefused && state_ != State::kStopped;
  }
  bool point_to_point() const { return route_.kind != Route::Kind::kCollective; }
  // Such a receive begins only once its sender has, so that no send can finish into a receive that
  // has been cancelled.
  bool lets_sender_begin() const {
    return head_->call().timeout_from_wait && route_.kind == Route::Kind::kRecv && !head_picked_;
  }
  // Whether the head may begin without a round of matching.
  bool in_order() const { return matcher_ == nullptr || head_picked_ || matcher_->in_order(); }
  void number(CallProgress& progress);
  void begin();
  void note_begun(const Call& call, CallProgress& progress);
  void stop();
  Turn replace_refused();
  Turn run();
  Turn resume();
  // The next four functions are for batched calls.
  void begin_batch();
  Turn resume_batch(bool matched);
  Turn pop_agreed();
  void note_batched_begun();
  void object(absl::Status objection);
  void explain();
  Turn fail(const absl::Status& cause);
  Turn fail_head();
  // Refused messages may have no counterpart, so a queue of only such messages waits for nobody.
  bool has_only_refused_messages() const { return point_to_point() && calls_ == 0; }
  // A failure that meets only refused calls does not stop the program, which has their errors.
  Publish when_to_publish() const {
    const bool only_refusals = calls_ == 0 && head_->role() == Operation::Role::kRefusal;
    return only_refusals ? Publish::kWhenAcknowledged : Publish::kAtOnce;
  }
  Turn pop(absl::Status outcome);
  std::unique_ptr<Operation> take_head();
  void count(const Operation& operation, int change);
  void note_backlog();
  void note_move() { moves_.store(moves() + 1, std::memory_order_relaxed); }
  int64_t weight_finished() const { return weight_out_.load(std::memory_order_relaxed); }

  // The functions from here to `is_other_and_present` are for messages.
  // Made at its first use, since most pairs never need one.
  MessageMatcher& matcher();
  void begin_round(bool may_disagree);
  void note_unmatched(Operation& message);
  // Never gives kFinished. The queue may be idle.
  TransferState advance_rounds();
  // As `step`, in the states kMatching and kUnmatched.
  Turn match();
  Turn find_sender();
  Turn hand_over(Operation& receive, int sender);
  void move_to_front(Operation& message);
  // Whether the group is being destroyed, and need not wait for what is left here.
  bool abandoned() const;
  // As Channel's functions, also for a queue that is unmatched.
  MissingRanks missing();
  bool needs(int rank, Presence how);
  bool is_other_and_present(int member) const;

  // Each `find_` function returns the cause of failure that it finds, or OK.
  absl::Status find_departure();
  absl::Status find_failure_elsewhere(absl::Duration now);
  absl::Status find_lateness(absl::Duration now);
  absl::Status find_stuck_operand(absl::Duration now);
  // Starts the clocks of the calls that were queued since the last look.
  void note_new_calls(absl::Duration now);
  // Keeps the states of ranks on other hosts current, for an analysis that is near.
  void poll_peers(absl::Duration now);
  HangAnalyzer analyzer(absl::Duration now);
  // Whether the program knew of `error` when it made the oldest call.
  bool was_known(const absl::Status& error) const;
  std::vector<int> world_ranks(const std::vector<int>& channel_ranks) const;
  OpContext context(const Operation& operation, std::string call) const;
  // The call that a report of a stall names. It is not the head if the head has another tag.
  Operation& subject() const {
    return first_awaited_ != nullptr && state_ >= State::kMatching ? *first_awaited_ : *head_;
  }
  OpContext context() const { return context(subject(), subject().describe()); }
  // As OpContext::summary, and short enough for a WaitReport.
  std::string summary(const Operation& operation) const;
  // Sets every field but `finished_ns`. `outcome` is null for a call that is still pending.
  void fill_record(CallRecord& record, const Operation& operation,
                   const absl::Status* outcome) const;

  Communicator& group_;
  std::unique_ptr<Channel> channel_;
  Route route_;
  // The channel's ranks, as ranks of the group.
  std::vector<int> members_;
  CallOrigin origin_;
  InlineLimits inline_limits_;

  // The queue owns its operations.
  Operation* head_ = nullptr;
  Operation* tail_ = nullptr;
  int64_t calls_ = 0;
  // Those of the calls that have `timeout_from_wait`.
  int64_t patient_calls_ = 0;
  State state_ = State::kNew;
  uint64_t pushed_ = 0;
  int64_t failed_ = 0;
  Transfer transfer_;
  // Has the calls up to `last_batched_`, if any: from the head on, unless that is kRunning.
  BatchCheck batch_;
  Operation* last_batched_ = nullptr;
  // Knows every message but a head that it has picked.
  std::unique_ptr<MessageMatcher> matcher_;
  bool head_picked_ = false;
  bool round_may_disagree_ = false;
  absl::Duration round_begun_ = kLongAgo;
  std::vector<OpQueue*> senders_;
  int last_sender_ = 0;
  absl::Status objection_;
  // Each rank's side of a disagreement, and then this rank's own.
  std::vector<OpDescription> descriptions_;
  std::optional<absl::Duration> stalled_since_;
  // The next three fields belong to the current stall.
  std::optional<absl::Duration> overdue_since_;
  absl::Duration next_poll_;
  absl::Duration next_deadlock_search_;
  bool awaited_ = false;
  // The oldest call that was awaited at the last look, unless it has left the queue.
  Operation* first_awaited_ = nullptr;
  // The newest call whose `first_seen` is set, and a bound on the timeouts of the calls up to it.
  Operation* newest_seen_ = nullptr;
  absl::Duration shortest_timeout_;

  std::atomic<int64_t> weight_in_{0};
  std::atomic<int64_t> weight_out_{0};
  std::atomic<uint64_t> moves_{0};
  std::atomic<int> flood_doublings_{0};
  // 0 while the oldest call is still the caller's concern.
  std::atomic<int64_t> flood_weight_{0};
};

}  // namespace funcol::detail
