#include "shm/eager_protocol.h"

#include "kernels/copy.h"
#include "kernels/fold.h"
#include "shm/region.h"

namespace funcol::detail::shm {

std::byte* EagerProtocol::begin(Transfer& transfer) {
  transfer_ = &transfer;
  written_ = 0;
  return rounds_.next_body() + Slot::padding_for(transfer.piece_bytes);
}

absl::Status EagerProtocol::start_flat(Transfer& transfer) {
  std::byte* data = begin(transfer);
  const int self = rounds_.rank();
  const int64_t bytes = transfer.piece_bytes;
  const std::byte* input = transfer.flat_input;
  terms_[self] = input;
  if (input != nullptr && cuts_input(transfer.pattern)) {
    const int64_t before = self * bytes;
    written_ = (rounds_.size() - 1) * bytes;
    terms_[self] += before;
    if (before > 0) copy_bytes(data, input, before);
    if (before < written_) copy_bytes(data + before, input + before + bytes, written_ - before);
  } else if (input != nullptr && transfer.sends_to_others(self)) {
    written_ = bytes;
    copy_bytes(data, input, bytes);
  }
  if (transfer.result_bytes > kLargestPrivateBytes || transfer.allocator != nullptr) return post();
  // The general way to allocate would add a twentieth to the smallest calls.
  rounds_.post_without_waking(transfer.fingerprint, 0);
  if (transfer.receives(self)) {
    transfer.result = allocate_private(transfer.result_bytes);
    transfer.result_data = transfer.result->data();
  }
  return absl::OkStatus();
}

absl::Status EagerProtocol::start(Transfer& transfer) {
  std::byte* data = begin(transfer);
  if (transfer.input.views().empty()) return post();
  const int self = rounds_.rank();
  const int64_t bytes = transfer.piece_bytes;
  const bool cut = cuts_input(transfer.pattern);
  const Piece own = transfer.input.piece(self);
  if (cut) {
    for (int peer = 0; peer < rounds_.size(); ++peer) {
      if (peer != self) pack(transfer.input.piece(peer), 0, bytes, data + offset_of(self, peer));
    }
    written_ = (rounds_.size() - 1) * bytes;
  } else if (transfer.sends_to_others(self)) {
    pack(own, 0, bytes, data);
    written_ = bytes;
  }
  if (own.is_contiguous()) {
    terms_[self] = own.start(own.views.front());
  } else if (!cut && written_ > 0) {
    terms_[self] = data;
  } else {
    own_piece_.resize(bytes);
    pack(own, 0, bytes, own_piece_.data());
    terms_[self] = own_piece_.data();
  }
  return post();
}

// Allocating after the post overlaps with the wait for the peers.
absl::Status EagerProtocol::post() {
  rounds_.post_without_waking(transfer_->fingerprint, 0);
  return provide_result(*transfer_, rounds_.rank());
}

TransferState EagerProtocol::advance() {
  if (!rounds_.complete()) return TransferState::kBlocked;
  if (!rounds_.summary().agreed) return TransferState::kDisagreed;
  if (transfer_->result_data != nullptr) collect();
  rounds_.prefetch_next_message(written_ < kShortestStringCopy ? written_ : 0);
  return TransferState::kFinished;
}

void EagerProtocol::collect() {
  const Transfer& transfer = *transfer_;
  const int self = rounds_.rank();
  const int64_t bytes = transfer.piece_bytes;
  const auto piece_from = [&](int peer) {
    if (peer == self) return terms_[self];
    return rounds_.message(peer).body() + Slot::padding_for(bytes) +
           (cuts_input(transfer.pattern) ? offset_of(peer, self) : 0);
  };
  const auto copy_from = [&](int peer, std::byte* out) {
    if (const std::byte* in = piece_from(peer); in != out) copy_bytes(out, in, bytes);
  };
  if (reduces(transfer.pattern)) {
    for (int peer = 0; peer < rounds_.size(); ++peer) terms_[peer] = piece_from(peer);
    fold(transfer.dtype, transfer.op, terms_, transfer.result_data, bytes);
  } else if (has_one_source(transfer.pattern)) {
    copy_from(transfer.sole_source(), transfer.result_data);
  } else if (!transfer.output.views().empty()) {
    for (int peer = 0; peer < rounds_.size(); ++peer) {
      const Piece out = transfer.output.piece(peer);
      if (out.is_contiguous()) {
        copy_from(peer, out.start(out.views.front()));
      } else {
        copy(Piece::of(View::contiguous(piece_from(peer), bytes)), out, 0, bytes);
      }
    }
  } else {
    for (int peer = 0; peer < rounds_.size(); ++peer) {
      copy_from(peer, transfer.result_data + peer * bytes);
    }
  }
}

}  // namespace funcol::detail::shm
