#include "shm/movement.h"

#include <algorithm>

#include "base/status.h"
#include "memory/shared_block.h"

namespace funcol::detail::shm {
namespace {

// The opening message's flags. Its body has a Region of the output for each source if
// kOutputListed, and then the data if kInline, or else a Region for each part of the input.
constexpr uint64_t kOutputListed = 1;
constexpr uint64_t kInline = 2;
constexpr uint64_t kUnevenInline = 4;  // The data begins with the offset of each rank's piece.
constexpr uint64_t kLendable = 8;
constexpr uint64_t kSharesResult = 16;
constexpr uint64_t kUnreachable = 32;  // The input is neither inline nor reachable.
constexpr uint64_t kOffer = 64;        // The message is a Relocation's offer, and no opening.
// Flags of later messages.
constexpr uint64_t kMoreChunks = 1;
constexpr uint64_t kHelpFailed = 2;

const std::byte* input_part(const Slot& message, int size) {
  return message.body() + ((message.flags & kOutputListed) != 0 ? size * sizeof(Region) : 0);
}

// Whether the piece from `peer` is all of this rank's result, in the result's order.
bool is_whole_result(const Transfer& transfer, int peer) {
  if (transfer.pattern != Pattern::kAllToAll) return has_one_source(transfer.pattern);
  const Piece piece = transfer.output.piece(peer);
  return piece.bytes == transfer.result_bytes && piece.is_contiguous();
}

// Whether one rank sends all of a result that is too large for the cache. That rank can probably
// lend it, so the result is not allocated just to tell the others where they may write.
bool may_borrow_large_result(const Transfer& transfer, int ranks) {
  constexpr int64_t kLeastBytes = 512 << 20;
  if (transfer.result_bytes < kLeastBytes) return false;
  for (int peer = 0; peer < ranks; ++peer) {
    if (is_whole_result(transfer, peer)) return true;
  }
  return false;
}

}  // namespace

absl::Status Movement::start(Transfer& transfer) {
  transfer_ = &transfer;
  copies_.clear();
  own_copy_.clear();
  chunks_to_.clear();
  chunks_from_.clear();
  chunk_start_ = 0;
  inspect_input();
  stores_ = stores_for(transfer, rounds_.size());
  const int64_t limit =
      any_reachable_ ? inline_shared_bytes(transfer.pattern) : kInlinePrivateBytes;
  inline_ = outgoing_bytes_ <= limit && !shares_large_gather();
  if (!inline_ && !any_reachable_ && has_one_source(transfer.pattern) && transfer.makes_result) {
    return start_relocation();
  }
  return open();
}

absl::StatusOr<TransferState> Movement::advance() {
  switch (state_) {
    case State::kRelocate:
      if (relocation_.advance()) FUNCOL_RETURN_IF_ERROR(open());
      return TransferState::kAdvanced;
    case State::kRelocateOffered:
      if (relocation_.advance()) state_ = State::kAwaitOpening;
      return TransferState::kAdvanced;
    case State::kHelp:
      help();
      return TransferState::kAdvanced;
    case State::kAwaitHelpers:
      if (!rounds_.complete()) return TransferState::kBlocked;
      if (relocation_.active() && (rounds_.summary().flags_of_any & kHelpFailed) != 0) {
        relocation_.list_work();
        state_ = State::kRelocate;
        return TransferState::kAdvanced;
      }
      // A rank that made no offer has opened already, and does so again.
      FUNCOL_RETURN_IF_ERROR(open());
      return TransferState::kAdvanced;
    case State::kAwaitOpening:
      if (!rounds_.complete()) return TransferState::kBlocked;
      return read_opening();
    case State::kCopy:
      return copy_some();
    case State::kCopyOwn:
      return copy_own_piece();
    case State::kAwaitChunk:
      break;
  }
  return rounds_.complete() ? read_chunk() : TransferState::kBlocked;
}

int64_t Movement::chunk_bytes() const {
  return std::min(kChunkBytes, rounds_.segment().capacity() / parts() / kCacheLine * kCacheLine);
}

bool Movement::shares_large_gather() const {
  return transfer_->pattern == Pattern::kAllGather && may_share_result(*transfer_) &&
         shares_gather(transfer_->result_bytes, rounds_.size());
}

void Movement::inspect_input() {
  const Side& input = transfer_->input;
  outgoing_bytes_ = 0;
  any_reachable_ = lendable_ = false;
  if (input.views().empty()) return;
  int64_t all_bytes = 0;
  for (int part = 0; part < parts(); ++part) all_bytes += input.piece(part).bytes;
  if (parts() > 1) {
    outgoing_bytes_ = all_bytes - input.piece(rounds_.rank()).bytes;
  } else if (rounds_.size() > 1 && transfer_->sends_to_others(rounds_.rank())) {
    outgoing_bytes_ = all_bytes;
  }
  if (all_bytes <= kLargestPrivateBytes) return;

  lendable_ = true;
  for (int part = 0; part < parts(); ++part) {
    const Piece piece = input.piece(part);
    if (!region_of(rounds_.host(), piece).reachable()) continue;
    any_reachable_ = true;
    const int64_t lent = input.listed() ? piece.bytes : all_bytes;
    const SharedBlock& block = *SharedBlock::from(piece.views[0].memory);
    lendable_ &= block.lendable() && 2 * lent >= block.bytes();
  }
}

absl::Status Movement::start_relocation() {
  FUNCOL_RETURN_IF_ERROR(relocation_.start(*transfer_, outgoing_bytes_, stores_));
  any_reachable_ = lendable_ = true;
  state_ = relocation_.worth_offering() ? State::kRelocateOffered : State::kRelocate;
  if (state_ == State::kRelocateOffered) rounds_.post(transfer_->fingerprint, kOffer);
  return absl::OkStatus();
}

absl::Status Movement::take_up_offer() {
  state_ = State::kHelp;
  const int self = rounds_.rank();
  const int sender = transfer_->sole_source();
  if (sender == kNobody || sender == self || (rounds_.message(sender).flags & kOffer) == 0) {
    return absl::OkStatus();
  }
  return helper_.start(sender, parts() == 1 ? 0 : self);
}

void Movement::help() {
  if (!helper_.advance()) return;
  rounds_.post(transfer_->fingerprint, helper_.take_failure() ? kHelpFailed : 0);
  state_ = State::kAwaitHelpers;
}

absl::Status Movement::open() {
  Transfer& transfer = *transfer_;
  const Host& host = rounds_.host();
  const int self = rounds_.rank();
  std::byte* body = rounds_.next_body();
  uint64_t flags = lendable_ ? kLendable : 0;
  Address result = kNoAddress;

  const bool shareable = may_share_result(transfer) && transfer.receives(self);
  // Assume that the other ranks' inputs are shared or private like this rank's.
  const bool large = shares_large_gather();
  const bool others_write = large || (!inline_ && !any_reachable_);
  const Reuse reuse = others_write ? rounds_.reuse_across_ranks() : Reuse::kHot;
  if (shareable && transfer.pattern == Pattern::kAllGather && (large || rounds_.size() > 2)) {
    flags |= kSharesResult;
    if (self == 0) {
      FUNCOL_RETURN_IF_ERROR(provide_result(transfer, self, reuse));
      result = host.address_of(transfer.result.get());
    }
  } else if (shareable && !has_one_source(transfer.pattern) &&
             !may_borrow_large_result(transfer, rounds_.size())) {
    FUNCOL_RETURN_IF_ERROR(provide_result(transfer, self, reuse));
    flags |= kOutputListed;
    body = list_regions(host, transfer.output, rounds_.size(), body);
  }

  if (inline_) {
    flags |= kInline | (transfer.input.listed() ? kUnevenInline : 0);
    write_inline(body);
  } else {
    if (!any_reachable_) flags |= kUnreachable;
    list_regions(host, transfer.input, parts(), body);
  }
  rounds_.post(transfer.fingerprint, flags, result);
  state_ = State::kAwaitOpening;
  // Allocating after the post overlaps with the wait for the peers.
  return shareable ? absl::OkStatus() : provide_result(transfer, self);
}

void Movement::write_inline(std::byte* body) const {
  if (outgoing_bytes_ == 0) return;
  const Side& input = transfer_->input;
  if (parts() == 1) return pack(input.piece(0), 0, outgoing_bytes_, body);
  int64_t offset = input.listed() ? rounds_.size() * sizeof(int64_t) : 0;
  for (int peer = 0; peer < rounds_.size(); ++peer) {
    if (peer == rounds_.rank()) continue;
    if (input.listed()) reinterpret_cast<int64_t*>(body)[peer] = offset;
    const Piece piece = input.piece(peer);
    pack(piece, 0, piece.bytes, body + offset);
    offset += piece.bytes;
  }
}

const std::byte* Movement::find_inline(const Slot& message, int sender, int64_t bytes) const {
  const std::byte* data = input_part(message, rounds_.size());
  const int self = rounds_.rank();
  if (parts() == 1) return data;
  if ((message.flags & kUnevenInline) != 0)
    return data + reinterpret_cast<const int64_t*>(data)[self];
  return data + (self - (self > sender ? 1 : 0)) * bytes;
}

absl::StatusOr<TransferState> Movement::read_opening() {
  const Rounds::Summary summary = rounds_.summary();
  if (!summary.agreed) return TransferState::kDisagreed;
  rounds_.prefetch_next_message(0);
  if ((summary.flags_of_any & kOffer) != 0) {
    FUNCOL_RETURN_IF_ERROR(take_up_offer());
    return TransferState::kAdvanced;
  }
  needs_second_round_ = (summary.flags_of_all & kInline) == 0;
  if (needs_second_round_ && (summary.flags_of_all & kSharesResult) != 0 &&
      ((summary.flags_of_any & kUnreachable) != 0 || shares_large_gather())) {
    return write_shared_gather();
  }
  // Starting from the next rank spreads the reads over the senders.
  for (int step = 1; step < rounds_.size(); ++step) {
    const int peer = (rounds_.rank() + step) % rounds_.size();
    if (receives_from(peer)) FUNCOL_RETURN_IF_ERROR(plan_receive(peer));
    if (!inline_ && sends_to(peer)) FUNCOL_RETURN_IF_ERROR(plan_send(peer));
  }
  if (receives_from(rounds_.rank())) FUNCOL_RETURN_IF_ERROR(plan_own_piece());
  return needs_second_round_ ? copy_some() : copy_own_piece();
}

absl::StatusOr<TransferState> Movement::write_shared_gather() {
  const int self = rounds_.rank();
  if (self != 0) {
    FUNCOL_RETURN_IF_ERROR(share_result(*transfer_, rounds_.host(), rounds_.message(0).result, 0));
  }
  copies_.add(transfer_->input.piece(self), transfer_->output.piece(self), stores_);
  return copy_some();
}

absl::Status Movement::plan_receive(int peer) {
  Transfer& transfer = *transfer_;
  const int self = rounds_.rank();
  const Slot& message = rounds_.message(peer);
  const int64_t bytes = transfer.output.piece(peer).bytes;
  if (bytes == 0 && may_borrow_large_result(transfer, rounds_.size())) return absl::OkStatus();
  if ((message.flags & kInline) != 0 || bytes == 0) {
    FUNCOL_RETURN_IF_ERROR(provide_result(transfer, self));
    if (bytes > 0) unpack(find_inline(message, peer, bytes), transfer.output.piece(peer), 0, bytes);
    return absl::OkStatus();
  }
  const Region& source = region_at(input_part(message, rounds_.size()), parts() == 1 ? 0 : self);
  if (source.run == bytes && (message.flags & kLendable) != 0 && may_share_result(transfer) &&
      is_whole_result(transfer, peer)) {
    return share_result(transfer, rounds_.host(), source.block, source.offset);
  }
  FUNCOL_RETURN_IF_ERROR(provide_result(transfer, self));
  if (source.reachable()) {
    View& view = remote_[2 * peer];
    FUNCOL_ASSIGN_OR_RETURN(view, view_of(rounds_.host(), source, bytes));
    copies_.add(Piece::of(view), transfer.output.piece(peer), stores_);
    return absl::OkStatus();
  }
  const Slot& own = rounds_.message(self);
  const bool pushed = (own.flags & kOutputListed) != 0 && region_at(own.body(), peer).reachable();
  if (!pushed) chunks_from_.push_back(peer);
  return absl::OkStatus();
}

absl::Status Movement::plan_send(int peer) {
  const Piece piece = transfer_->input.piece(peer);
  if (piece.bytes == 0 || region_of(rounds_.host(), piece).reachable()) return absl::OkStatus();
  const Slot& message = rounds_.message(peer);
  if ((message.flags & kOutputListed) == 0 ||
      !region_at(message.body(), rounds_.rank()).reachable()) {
    chunks_to_.push_back(peer);
    return absl::OkStatus();
  }
  View& view = remote_[2 * peer + 1];
  FUNCOL_ASSIGN_OR_RETURN(
      view, view_of(rounds_.host(), region_at(message.body(), rounds_.rank()), piece.bytes));
  copies_.add(piece, Piece::of(view), stores_);
  return absl::OkStatus();
}

absl::Status Movement::plan_own_piece() {
  Transfer& transfer = *transfer_;
  const int self = rounds_.rank();
  const Piece piece = transfer.input.piece(self);
  if (lendable_ && has_one_source(transfer.pattern) && alias_result(transfer, piece))
    return absl::OkStatus();
  FUNCOL_RETURN_IF_ERROR(provide_result(transfer, self));
  own_copy_.add(piece, transfer.output.piece(self), stores_);
  return absl::OkStatus();
}

TransferState Movement::copy_some() {
  state_ = State::kCopy;
  if (!copies_.advance()) return TransferState::kAdvanced;
  // The second round also tells the peers that this rank is done with their memory.
  post_chunk();
  return copy_own_piece();
}

void Movement::post_chunk() {
  const int64_t chunk = chunk_bytes();
  uint64_t flags = 0;
  for (const int peer : chunks_to_) {
    const Piece piece = transfer_->input.piece(peer);
    const int64_t left = piece.bytes - chunk_start_;
    if (left > chunk) flags = kMoreChunks;
    if (left > 0) {
      pack(piece, chunk_start_, std::min(left, chunk),
           rounds_.next_body() + (parts() == 1 ? 0 : peer * chunk));
    }
    if (parts() == 1) break;
  }
  rounds_.post(transfer_->fingerprint, flags);
}

// No other rank waits for the copy of this rank's own piece, so that copy comes last.
TransferState Movement::copy_own_piece() {
  state_ = State::kCopyOwn;
  if (!own_copy_.advance()) return TransferState::kAdvanced;
  state_ = State::kAwaitChunk;
  return needs_second_round_ ? TransferState::kAdvanced : TransferState::kFinished;
}

TransferState Movement::read_chunk() {
  const int64_t chunk = chunk_bytes();
  for (const int peer : chunks_from_) {
    const Piece piece = transfer_->output.piece(peer);
    const int64_t bytes = std::min(chunk, piece.bytes - chunk_start_);
    if (bytes <= 0) continue;
    unpack(rounds_.message(peer).body() + (parts() == 1 ? 0 : rounds_.rank() * chunk), piece,
           chunk_start_, bytes);
  }
  if ((rounds_.summary().flags_of_any & kMoreChunks) == 0) {
    rounds_.prefetch_next_message(sizeof(Region));
    return TransferState::kFinished;
  }
  chunk_start_ += chunk;
  post_chunk();
  return TransferState::kAdvanced;
}

}  // namespace funcol::detail::shm
