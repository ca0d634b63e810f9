// Messages that do not match in the order of their queues: those with tags, and receives from any
// rank.
#include <algorithm>
#include <memory>
#include <utility>

#include "base/deadline.h"
#include "base/status.h"
#include "runtime/communicator.h"
#include "runtime/op_queue.h"

namespace funcol::detail {
namespace {

constexpr absl::Duration kGraceAfterRound = absl::Seconds(1);

}  // namespace

MessageMatcher& OpQueue::matcher() {
  if (matcher_ != nullptr) return *matcher_;
  matcher_ = std::make_unique<MessageMatcher>(route_.kind == Route::Kind::kSend);
  for (Operation* message = head_; message != nullptr; message = message->queued.next) {
    if (message->role() != Operation::Role::kEndMarker) matcher_->add(*message);
  }
  return *matcher_;
}

void OpQueue::note_unmatched(Operation& message) {
  CallProgress& progress = message.queued.progress;
  progress.fingerprint = CallProgress::kUnmatched;
  if (std::exchange(progress.begun, true)) return;
  const Call& call = message.call();
  group_.engine().published().note_call(call.name.text, group_.key(), group_.name(), call.where);
}

void OpQueue::begin_round(bool may_disagree) {
  round_may_disagree_ = may_disagree;
  round_begun_ = monotonic_now();
  matcher().begin_round(transfer_);
  state_ = State::kMatching;
  channel_->start(transfer_);
}

TransferState OpQueue::advance_rounds() {
  if (state_ != State::kMatching) {
    if (!matcher().has_news() && !channel_->peer_has_started()) return TransferState::kBlocked;
    // A sender that is in order has begun with its oldest message, and not with a round.
    begin_round(/*may_disagree=*/matcher().in_order());
    return TransferState::kAdvanced;
  }
  const TransferState step = channel_->advance();
  if (step == TransferState::kDisagreed && round_may_disagree_) {
    begin_round(/*may_disagree=*/false);
    return TransferState::kAdvanced;
  }
  if (step != TransferState::kFinished) return step;
  state_ = State::kUnmatched;
  if (const std::optional<MessageMatcher::Match> match = matcher_->end_round()) {
    move_to_front(*match->message);
    if (route_.kind == Route::Kind::kRecv) head_->accept(route_.peer, match->size.bytes);
    if (match->size.shape) head_->accept_shape(*match->size.shape);
    head_picked_ = true;
    state_ = State::kNew;
  }
  return TransferState::kAdvanced;
}

OpQueue::Turn OpQueue::match() {
  if (head_->role() == Operation::Role::kEndMarker) {
    stop();
    return pop(absl::OkStatus());
  }
  if (group_.health().failed()) return fail_head();
  note_unmatched(subject());
  if (route_.from_any_rank()) return find_sender();
  if (state_ == State::kUnmatched && in_order()) {
    if (!channel_->peer_has_started()) return abandoned() ? fail_head() : Turn{};
    begin();
    return {true, nullptr};
  }
  const TransferState step = advance_rounds();
  if (step == TransferState::kBlocked) {
    // The peer may be about to pick a message, or to learn why it was refused.
    const bool may_go_on = (state_ == State::kMatching || has_only_refused_messages()) &&
                           monotonic_now() < round_begun_ + kGraceAfterRound;
    return !may_go_on && abandoned() ? fail_head() : Turn{};
  }
  stalled_since_.reset();
  if (step == TransferState::kFailed) return fail(local_failure(context(), channel_->error()));
  // Only a message on a GPU takes no part in the rounds.
  if (step == TransferState::kDisagreed) explain();
  return {true, nullptr};
}

OpQueue::Turn OpQueue::find_sender() {
  if (group_.world().dry_run) return hand_over(*head_, (group_.rank() + 1) % group_.size());
  bool advanced = false;
  // The search goes on from the last sender, so that a busy sender starves no other.
  for (size_t tried = 0; tried < senders_.size(); ++tried) {
    last_sender_ = (last_sender_ + 1) % group_.size();
    OpQueue& pair = *senders_[last_sender_];
    if (Operation* wanted = matcher().find_wanted(pair.matcher())) {
      return hand_over(*wanted, last_sender_);
    }
    // A queue that has receives of its own takes in the sender's offers itself.
    if (!pair.idle()) continue;
    const TransferState step = pair.advance_rounds();
    if (step == TransferState::kFailed) {
      return fail(local_failure(context(), pair.channel_->error()));
    }
    if (step == TransferState::kDisagreed) {
      return fail(local_failure(
          context(), absl::FailedPreconditionError(text("rank ", group_.world_ranks()[last_sender_],
                                                        " sends it a message on a GPU"))));
    }
    advanced |= step == TransferState::kAdvanced;
  }
  return !advanced && abandoned() ? fail_head() : Turn{advanced, nullptr};
}

OpQueue::Turn OpQueue::hand_over(Operation& receive, int sender) {
  move_to_front(receive);
  std::unique_ptr<Operation> matched = take_head();
  stalled_since_.reset();
  matched->queued.awaited_since.reset();
  matched->accept(sender, Operation::kUnknownBytes);
  senders_[sender]->weigh(*matched);
  group_.engine().enqueue(*senders_[sender], std::move(matched));
  return {true, nullptr};
}

void OpQueue::move_to_front(Operation& message) {
  if (&message == head_) return;
  Operation::Queued& moved = message.queued;
  moved.previous->queued.next = moved.next;
  (moved.next != nullptr ? moved.next->queued.previous : tail_) = moved.previous;
  moved.next = head_;
  moved.progress.number = head_->queued.progress.number;
  head_->queued.previous = &message;
  head_ = &message;
  newest_seen_ = nullptr;
}

bool OpQueue::abandoned() const {
  if (!point_to_point() || tail_->role() != Operation::Role::kEndMarker) return false;
  return calls_ == (route_.kind == Route::Kind::kRecv ? patient_calls_ : 0);
}

MissingRanks OpQueue::missing() {
  if (state_ != State::kUnmatched) return channel_->missing();
  if (!route_.from_any_rank()) return {{route_.kind == Route::Kind::kSend ? 1 : 0}};
  std::vector<int> senders = members_;
  std::erase_if(senders, [&](int member) { return !is_other_and_present(member); });
  if (senders.empty()) senders.push_back(group_.rank());
  return {std::move(senders)};
}

bool OpQueue::needs(int rank, Presence how) {
  if (state_ != State::kUnmatched) return channel_->needs(rank, how);
  // A lost rank may be the one that was to send.
  return !route_.from_any_rank() || is_lost(how) ||
         std::ranges::none_of(members_, [&](int member) { return is_other_and_present(member); });
}

bool OpQueue::is_other_and_present(int member) const {
  return member != group_.rank() && group_.membership().presence(member) == Presence::kPresent;
}

}  // namespace funcol::detail
