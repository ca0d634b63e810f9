#pragma once

#include <sched.h>

#include <memory>
#include <utility>

#include "base/backoff.h"
#include "funcol/process_group/process_group.h"
#include "runtime/callback_scope.h"
#include "runtime/group_handle.h"
#include "runtime/observer.h"

namespace funcol::detail {

// The fast path into a group, for a collective of one transfer that has passed its checks. Queueing
// costs more than a small transfer does, so the transfer starts first, and the call is queued only
// if the transfer is unfinished a moment later. Other ranks cannot tell which way a call came.
//
// If `possible`: plan `transfer`, `start`, `draft_record`, `try_finish`, and then `succeed` or
// `enqueue`.
class InlineCall {
 public:
  InlineCall(const ProcessGroup& group, const Call& call)
      : handle_(group),
        call_(call),
        group_(communicator_of(group)),
        engine_(group_.engine()),
        queue_(group_.collectives()) {
    if (queue_.inline_limits_.looks > 0 && !Observer::any() && !CallbackScope::active() &&
        !engine_.inherited() && !group_.health().failed() && engine_.take_if_idle()) {
      stage_ = Stage::kIdle;
    }
  }
  InlineCall(const InlineCall&) = delete;
  InlineCall& operator=(const InlineCall&) = delete;
  ~InlineCall() {
    if (stage_ == Stage::kInFlight) abandon();
    if (possible()) engine_.let_go();
  }

  // False unless the group is healthy, and none of this rank's calls is pending.
  bool possible() const { return stage_ != Stage::kImpossible; }
  Transfer& transfer() const { return queue_.transfer_; }
  // Whether the transfer, whose pattern and piece_bytes are set, may do without views.
  bool may_be_flat() const { return queue_.inline_limits_.may_be_flat(transfer()); }

  void start(bool flat) {
    stage_ = Stage::kInFlight;
    const Transfer& next = transfer();
    brief_ = flat;
    small_ = flat || next.piece_bytes <=
                         kMostBytes / (next.pattern == Pattern::kBroadcast ? 1 : group_.size());
    if (flat) {
      queue_.channel_->start_flat(transfer());
    } else {
      queue_.channel_->start(transfer());
    }
    epoch_ = engine_.note_call();
    group_.note_collective();
    queue_.number(progress_);
    queue_.note_begun(call_, progress_);
  }

  // Whether the transfer has succeeded. Where ranks outnumber cores, a peer can arrive only if this
  // rank yields between its looks.
  bool try_finish() {
    const bool yields = engine_.oversubscribed();
    for (int looks = yields ? kOversubscribedLooks : queue_.inline_limits_.looks; small_;) {
      step_ = queue_.channel_->advance();
      if (step_ == TransferState::kAdvanced) continue;
      if (step_ != TransferState::kBlocked || --looks == 0) break;
      if (yields) {
        brief_ = false;
        sched_yield();
      } else {
        Backoff::relax();
      }
    }
    return step_ == TransferState::kFinished;
  }

  // Returns the operands of the call's flight record, for the caller to fill in.
  TensorMeta& draft_record() {
    return engine_.recorder().draft(queue_.origin_, call_.name.text, call_.where, progress_);
  }
  void succeed() {
    stage_ = Stage::kIdle;
    engine_.rank_error().note_success(epoch_);
    engine_.recorder().keep_draft(brief_);
  }
  // Hands the running transfer to `operation`, whose `begin` is never called.
  [[gnu::noinline]] Work enqueue(std::unique_ptr<Operation> operation,
                                 std::unique_ptr<Completion> result) {
    operation->queued.completion = result.get();
    operation->queued.epoch = epoch_;
    operation->queued.progress = progress_;
    engine_.adopt(queue_, std::move(operation), step_);
    stage_ = Stage::kIdle;
    return WorkAccess::make(Ref<Completion>::adopt(result.release()), GroupAccess::handle(handle_));
  }

 private:
  // A transfer that reads this much takes tens of microseconds of the caller's time. The progress
  // thread would take longer to step in.
  static constexpr int64_t kMostBytes = int64_t{512} << 10;
  static constexpr int kOversubscribedLooks = 5;

  enum class Stage : uint8_t { kImpossible, kIdle, kInFlight };

  // For an exception between `start` and the end of the call.
  [[gnu::cold, gnu::noinline]] void abandon() {
    queue_.stop();
    group_.health().fail(absl::ResourceExhaustedError("a rank ran out of memory in a call"));
  }

  const ProcessGroup& handle_;
  const Call& call_;
  Communicator& group_;
  Engine& engine_;
  OpQueue& queue_;
  Stage stage_ = Stage::kImpossible;
  TransferState step_ = TransferState::kBlocked;
  bool small_ = false;
  bool brief_ = false;
  RankError::Epoch epoch_ = 0;
  CallProgress progress_;
};

}  // namespace funcol::detail
