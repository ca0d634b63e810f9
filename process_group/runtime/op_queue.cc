#include "runtime/op_queue.h"

#include <algorithm>
#include <utility>

#include "base/checks.h"
#include "base/status.h"
#include "runtime/communicator.h"
#include "runtime/uncollected_errors.h"

namespace funcol::detail {
namespace {

// Dropped calls flood a queue at 8 large calls, 64 MiB of input, or 4,096 small calls. Calls that
// something still waits for, but whose inputs only the queue holds, may go four times as far.
constexpr int64_t kFloodWeight = int64_t{64} << 20;
constexpr int64_t kLeastWeight = kFloodWeight / 4096;
constexpr int64_t kMostWeight = kFloodWeight / 8;

// How many calls are recorded behind a stuck or failed call, which they must not push from the
// record.
constexpr int kMostQueuedRecords = 64;

using Role = Operation::Role;

std::vector<int> members_of(const Communicator& group, Route route) {
  if (route.kind == Route::Kind::kCollective || route.from_any_rank())
    return all_ranks(group.size());
  if (route.kind == Route::Kind::kSend) return {group.rank(), route.peer};
  return {route.peer, group.rank()};
}

CallOrigin origin_of(const Communicator& group, Route route) {
  if (route.kind == Route::Kind::kCollective) return {group.spec()};
  const int peer = route.from_any_rank() ? kNobody : group.world_ranks()[route.peer];
  if (route.kind == Route::Kind::kSend) return {group.spec(), group.world_rank(), peer};
  return {group.spec(), peer, group.world_rank()};
}

}  // namespace

OpQueue::OpQueue(Communicator& group, std::vector<OpQueue*> senders)
    : OpQueue(group, Route::recv_from(kAnyRank), nullptr) {
  senders_ = std::move(senders);
  state_ = State::kUnmatched;
}

OpQueue::OpQueue(Communicator& group, Route route, std::unique_ptr<Channel> channel)
    : group_(group),
      channel_(std::move(channel)),
      route_(route),
      members_(members_of(group, route)),
      origin_(origin_of(group, route)),
      inline_limits_(channel_ != nullptr ? channel_->inline_limits() : InlineLimits()) {
  const std::shared_ptr<Allocator>& allocator = group.world().allocator;
  if (allocator != nullptr && allocator->serves(Device::cpu())) transfer_.allocator = allocator;
}

void OpQueue::push(std::unique_ptr<Operation> operation) {
  count(*operation, 1);
  if (operation->role() != Role::kEndMarker) {
    number(operation->queued.progress);
    if (matcher_ != nullptr) matcher_->add(*operation);
  }
  Operation* added = operation.release();
  if (head_ != nullptr) {
    added->queued.previous = tail_;
    tail_ = tail_->queued.next = added;
    note_backlog();
    return;
  }
  head_ = tail_ = added;
  if (state_ == State::kNew && added->role() != Role::kEndMarker && added->operands_ready() &&
      !added->batched() && in_order() && !lets_sender_begin() && !group_.health().failed()) {
    begin();
  }
}

void OpQueue::adopt(std::unique_ptr<Operation> operation, TransferState step) {
  count(*operation, 1);
  head_ = tail_ = operation.release();
  stalled_since_.reset();
  state_ = State::kRunning;
  if (step == TransferState::kDisagreed) explain();
}

void OpQueue::count(const Operation& operation, int change) {
  if (operation.role() != Role::kCall) return;
  calls_ += change;
  if (operation.call().timeout_from_wait) patient_calls_ += change;
}

void OpQueue::number(CallProgress& progress) {
  progress.number = ++pushed_;
  // A receive from any rank is in its second queue.
  if (progress.sequence == 0) group_.engine().recorder().note_called(progress);
}

OpQueue::Turn OpQueue::step() {
  if (head_ != tail_) note_backlog();
  if (state_ >= State::kMatching) return match();
  if (started()) return run();
  if (batch_.agreed() > 0) return pop_agreed();
  if (state_ == State::kRefused) return replace_refused();
  if (head_->role() == Role::kEndMarker) return pop(absl::OkStatus());
  if (state_ == State::kStopped || group_.health().failed()) return fail_head();
  if (!in_order() || lets_sender_begin()) {
    state_ = State::kUnmatched;
    return match();
  }
  if (batch_.empty() && !head_->operands_ready()) return {};
  if (batch_.empty() && (head_picked_ || !head_->batched())) {
    begin();
  } else {
    begin_batch();
  }
  return {true, nullptr};
}

void OpQueue::begin() {
  const Call& call = head_->call();
  stalled_since_.reset();
  pass_options(call, transfer_);
  head_->queued.outcome = head_->begin(transfer_);
  if (head_->queued.outcome.ok() && head_->device() != Device::cpu() && !group_.world().dry_run) {
    head_->queued.outcome = refuse(call, invalid("a rank's first call on a GPU cannot take its "
                                                 "operand from `then`; give init the device"));
  }
  if (!head_->queued.outcome.ok()) {
    state_ = State::kRefused;
    return;
  }
  if (call.tag != 0) transfer_.fingerprint = Hash(transfer_.fingerprint).add(call.tag).value();
  note_begun(call, head_->queued.progress);
  state_ = State::kRunning;
  channel_->start(transfer_);
}

void OpQueue::note_begun(const Call& call, CallProgress& progress) {
  progress.note_begun(transfer_);
  group_.engine().published().note_call(call.name.text, group_.key(), group_.name(), call.where);
}

void OpQueue::begin_batch() {
  bool run_first = false;
  for (Operation* next = batch_.empty() ? head_ : last_batched_->queued.next;
       !run_first && next != nullptr && (next == head_ || next->operands_ready());
       next = next->queued.next) {
    const std::optional<Operation::Batched> call = next->batched();
    if (!call || (call->needs_transfer && next != head_)) break;
    run_first = call->needs_transfer;
    batch_.add(next->queued.progress.fingerprint = call->fingerprint);
    last_batched_ = next;
  }
  stalled_since_.reset();
  note_batched_begun();
  batch_.begin(transfer_, run_first);
  state_ = State::kBatching;
  channel_->start(transfer_);
}

OpQueue::Turn OpQueue::resume_batch(bool matched) {
  const BatchCheck::Next next = batch_.resume(transfer_, matched);
  if (next == BatchCheck::Next::kAgreed) {
    state_ = State::kNew;
    return pop_agreed();
  }
  if (next == BatchCheck::Next::kTransfer) {
    channel_->start(transfer_);
  } else if (next == BatchCheck::Next::kRunFirst) {
    begin();
  } else {
    explain();
  }
  return {true, nullptr};
}

OpQueue::Turn OpQueue::pop_agreed() {
  batch_.pop();
  stalled_since_.reset();
  note_batched_begun();
  group_.engine().rank_error().note_success(head_->queued.epoch);
  return pop(absl::OkStatus());
}

// A batched call counts as begun only once it is first in line, as any other call does.
void OpQueue::note_batched_begun() {
  const Call& call = head_->call();
  head_->queued.progress.begun = true;
  group_.engine().published().note_call(call.name.text, group_.key(), group_.name(), call.where);
}

// The caller gets its error at once, while a Refusal keeps the call's place in the order.
OpQueue::Turn OpQueue::replace_refused() {
  note_refusal(head_->queued.outcome, group_.world_rank());
  std::unique_ptr<Operation> refused(head_);
  head_ = new Refusal(*refused, refused->queued.outcome);
  head_->queued.next = refused->queued.next;
  head_->queued.weight = refused->queued.weight;
  head_->queued.epoch = refused->queued.epoch;
  head_->queued.progress = refused->queued.progress;
  (tail_ == refused.get() ? tail_ : head_->queued.next->queued.previous) = head_;
  if (matcher_ != nullptr && !head_picked_) matcher_->replace(*refused, *head_);
  if (newest_seen_ == refused.get()) newest_seen_ = nullptr;
  if (first_awaited_ == refused.get()) first_awaited_ = nullptr;
  count(*refused, -1);
  state_ = State::kNew;
  return {true, std::move(refused)};
}

OpQueue::Turn OpQueue::run() {
  TransferState step = channel_->advance();
  // A failure stops only a call that is blocked, so a call that all ranks have done their part of
  // succeeds even if a rank has since aborted or gone.
  const bool doomed =
      step == TransferState::kBlocked && group_.health().failed() && !channel_->may_yet_finish();
  // The last rank may have done its part, and then failed the group, since the first look.
  if (doomed) step = channel_->advance();
  if (step == TransferState::kBlocked) {
    // The other end of a picked message is about to come, and is told why this end was refused.
    const bool unwanted =
        state_ == State::kRunning && !head_picked_ && has_only_refused_messages() && abandoned();
    return doomed || unwanted ? fail_head() : Turn{};
  }
  stalled_since_.reset();
  if (step == TransferState::kFailed) {
    return fail(local_failure(context(), channel_->error()));
  }
  if (step != TransferState::kAdvanced && state_ == State::kBatching) {
    return resume_batch(step == TransferState::kFinished);
  }
  if (step == TransferState::kFinished) return resume();
  if (step == TransferState::kDisagreed) {
    // The two heads may each have a counterpart further back.
    if (point_to_point() && state_ == State::kRunning && !head_picked_ && batch_.empty()) {
      note_unmatched(*head_);
      begin_round(/*may_disagree=*/false);
    } else {
      explain();
    }
  }
  note_move();
  return {true, nullptr};
}

OpQueue::Turn OpQueue::resume() {
  if (state_ == State::kExplaining) {
    return fail(disagreement(context(), world_ranks(all_ranks(members_.size())), descriptions_));
  }
  const absl::StatusOr<bool> more = head_->resume(transfer_);
  if (absl::IsFailedPrecondition(more.status()) && members_.size() > 1) {
    object(more.status());
    return {true, nullptr};
  }
  if (!more.ok()) return fail(local_failure(context(), more.status()));
  if (*more) {
    channel_->start(transfer_);
    return {true, nullptr};
  }
  state_ = State::kNew;
  transfer_.result = {};
  if (head_->role() != Role::kRefusal)
    group_.engine().rank_error().note_success(head_->queued.epoch);
  return pop(absl::OkStatus());
}

// Meets the others' next transfer with a fingerprint that matches none, so that every rank goes
// on to `explain`.
void OpQueue::object(absl::Status objection) {
  objection_ = std::move(objection);
  transfer_.device = Device::cpu();
  transfer_.reset(Pattern::kBarrier);
  transfer_.fingerprint = Hash(transfer_.fingerprint).add(group_.rank()).value();
  channel_->start(transfer_);
}

// Only a fingerprint travels with each call; the words are exchanged when they are needed.
void OpQueue::explain() {
  constexpr CallName kExplanation("explanation");
  descriptions_.resize(members_.size());
  // A refusal's reason is another group's error, unless the program made the reason up.
  const absl::Status reason = head_->reason_refused();
  const bool passes_on = group_.engine().rank_error().failures() > 0 &&
                         (absl::IsUnavailable(reason) || absl::IsDeadlineExceeded(reason));
  descriptions_.push_back(
      passes_on
          ? OpDescription::passing_on(reason)
          : OpDescription::of_call(head_->describe(OpDescription::kMostArgumentBytes), objection_));
  transfer_.reset(Pattern::kAllGather);
  transfer_.fingerprint = kExplanation.hash;
  transfer_.device = Device::cpu();
  transfer_.input.add(View::contiguous(&descriptions_.back(), sizeof(OpDescription)));
  transfer_.output.add(View::parts(descriptions_.data(), sizeof(OpDescription)));
  state_ = State::kExplaining;
  channel_->start(transfer_);
}

OpQueue::Turn OpQueue::fail(const absl::Status& cause) {
  group_.health().fail(cause, when_to_publish());
  return fail_head();
}

void OpQueue::stop() {
  if (channel_ != nullptr) channel_->stop();
  matcher_.reset();
  transfer_.reset(Pattern::kBarrier);
  state_ = State::kStopped;
}

OpQueue::Turn OpQueue::fail_head() {
  if (state_ != State::kStopped) stop();
  absl::Status cause = group_.health().status(when_to_publish());
  if (cause.ok() && head_->role() == Role::kCall) {
    cause = absl::CancelledError(text("the group was destroyed before ", summary(*head_)));
    note_refusal(cause, group_.world_rank());
  }
  return pop(std::move(cause));
}

std::unique_ptr<Operation> OpQueue::take_head() {
  std::unique_ptr<Operation> finished(head_);
  head_ = std::exchange(finished->queued.next, nullptr);
  if (!std::exchange(head_picked_, false) && matcher_ != nullptr &&
      finished->role() != Role::kEndMarker) {
    matcher_->remove(*finished);
  }
  if (head_ != nullptr) {
    // Messages are numbered in the order in which they move, so that both ends agree.
    if (point_to_point()) head_->queued.progress.number = finished->queued.progress.number + 1;
  } else {
    tail_ = nullptr;
    flood_weight_.store(0, std::memory_order_relaxed);
    flood_doublings_.store(0, std::memory_order_relaxed);
  }
  if (newest_seen_ == finished.get()) newest_seen_ = nullptr;
  if (first_awaited_ == finished.get()) first_awaited_ = nullptr;
  count(*finished, -1);
  note_move();
  weight_out_.store(weight_finished() + finished->queued.weight, std::memory_order_relaxed);
  return finished;
}

OpQueue::Turn OpQueue::pop(absl::Status outcome) {
  std::unique_ptr<Operation> finished = take_head();
  if (finished->role() != Role::kEndMarker && (outcome.ok() || ++failed_ <= kMostQueuedRecords)) {
    group_.engine().recorder().note_finished(
        [&](CallRecord& record) { fill_record(record, *finished, &outcome); });
  }
  finished->queued.outcome = std::move(outcome);
  return {true, std::move(finished)};
}

void OpQueue::weigh(Operation& operation) {
  operation.queued.weight = std::clamp(operation.held_bytes(), kLeastWeight, kMostWeight);
  weight_in_.fetch_add(operation.queued.weight, std::memory_order_relaxed);
}

bool OpQueue::flooded() const {
  const int64_t limit = flood_weight_.load(std::memory_order_relaxed);
  if (limit == 0) return false;
  const int64_t backlog = weight_in_.load(std::memory_order_relaxed) - weight_finished();
  return backlog >> flood_doublings_.load(std::memory_order_relaxed) > limit;
}

void OpQueue::note_backlog() {
  const int64_t limit = head_->dropped()             ? kFloodWeight
                        : head_->holds_input_alone() ? 4 * kFloodWeight
                                                     : 0;
  flood_weight_.store(limit, std::memory_order_relaxed);
}

std::vector<int> OpQueue::world_ranks(const std::vector<int>& channel_ranks) const {
  std::vector<int> ranks;
  ranks.reserve(channel_ranks.size());
  for (const int rank : channel_ranks) ranks.push_back(group_.world_ranks()[members_[rank]]);
  return ranks;
}

OpContext OpQueue::context(const Operation& operation, std::string call) const {
  return {group_.name(),    group_.key(),        operation.queued.progress.number,
          point_to_point(), group_.world_rank(), std::move(call)};
}

std::string OpQueue::summary(const Operation& operation) const {
  constexpr size_t kMostArgumentBytes = 160;
  return context(operation, operation.describe(kMostArgumentBytes)).summary();
}

void OpQueue::fill_record(CallRecord& record, const Operation& operation,
                          const absl::Status* outcome) const {
  record.fill_success(origin_, operation.call().name.text, operation.call().where,
                      operation.queued.progress);
  record.operands.count = 0;
  record.operands.bytes = 0;
  operation.input_meta(record.operands);
  record.tag = operation.call().tag;
  record.waited = operation.queued.waited;
  record.refused = operation.role() == Role::kRefusal;
  if (outcome != nullptr && outcome->ok() && !record.refused) return;
  if (outcome != nullptr) record.outcome = outcome->code();
  record.arguments = operation.brief_arguments();
}

std::string OpQueue::describe_pending_call() const {
  for (const Operation* operation = head_; operation != nullptr;
       operation = operation->queued.next) {
    if (operation->role() == Role::kCall) return summary(*operation);
  }
  return {};
}

void OpQueue::record_pending(std::vector<CallRecord>& records) const {
  int count = 0;
  for (const Operation* operation = head_; operation != nullptr && count < kMostQueuedRecords;
       operation = operation->queued.next, ++count) {
    if (operation->role() == Role::kEndMarker) continue;
    fill_record(records.emplace_back(), *operation, nullptr);
    records.back().progress.number = head_->queued.progress.number + count;
  }
}

}  // namespace funcol::detail
