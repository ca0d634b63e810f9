#include "shm/eager_protocol.h"

#include <cstring>

#include "base/status.h"
#include "kernels/copy.h"
#include "kernels/fold.h"
#include "shm/region.h"

namespace funcol::detail::shm {

absl::Status EagerProtocol::start(Transfer& transfer) {
  const int64_t bytes = transfer.piece_bytes;
  if (!transfer.input.views().empty()) {
    const int parts = cuts_input(transfer.pattern) ? rounds_.size() : 1;
    input_buffer_.resize(parts * bytes);
    for (int part = 0; part < parts; ++part) {
      pack(transfer.input.piece(part), 0, bytes, &input_buffer_[part * bytes]);
    }
    transfer.flat_input = input_buffer_.data();
  }
  start_flat(transfer);
  FUNCOL_RETURN_IF_ERROR(provide_result(transfer, rounds_.rank()));
  transfer.flat_output = transfer.result_data;
  return absl::OkStatus();
}

void EagerProtocol::start_flat(Transfer& transfer) {
  transfer_ = &transfer;
  const int self = rounds_.rank();
  const int64_t bytes = transfer.piece_bytes;
  const std::byte* input = transfer.flat_input;
  std::byte* body = rounds_.next_body();
  written_ = 0;
  terms_[self] = input;
  if (input != nullptr && cuts_input(transfer.pattern)) {
    const int64_t before = self * bytes;
    written_ = (rounds_.size() - 1) * bytes;
    terms_[self] += before;
    if (before > 0) std::memcpy(body, input, before);
    if (before < written_) std::memcpy(body + before, input + before + bytes, written_ - before);
  } else if (input != nullptr && transfer.sends_to_others(self)) {
    written_ = bytes;
    std::memcpy(body, input, bytes);
  }
  rounds_.post_without_waking(transfer.fingerprint, 0);
}

TransferState EagerProtocol::advance() {
  if (!rounds_.complete()) return TransferState::kBlocked;
  if (!rounds_.summary().agreed) return TransferState::kDisagreed;
  if (transfer_->flat_output != nullptr) collect();
  rounds_.prefetch_next_message(written_);
  return TransferState::kFinished;
}

void EagerProtocol::collect() {
  const Transfer& transfer = *transfer_;
  const int self = rounds_.rank();
  const int64_t bytes = transfer.piece_bytes;
  std::byte* output = transfer.flat_output;
  const auto piece_from = [&](int peer) {
    if (peer == self) return terms_[self];
    return rounds_.message(peer).body() +
           (cuts_input(transfer.pattern) ? offset_of(peer, self) : 0);
  };
  if (reduces(transfer.pattern)) {
    for (int peer = 0; peer < rounds_.size(); ++peer) terms_[peer] = piece_from(peer);
    fold(transfer.dtype, transfer.op, terms_, output, bytes);
  } else if (!cuts_output(transfer.pattern)) {
    const int source = transfer.pattern == Pattern::kPermute ? transfer.source : transfer.root;
    std::memcpy(output, piece_from(source), bytes);
  } else if (!transfer.output.views().empty()) {
    for (int peer = 0; peer < rounds_.size(); ++peer) {
      unpack(piece_from(peer), transfer.output.piece(peer), 0, bytes);
    }
  } else {
    for (int peer = 0; peer < rounds_.size(); ++peer) {
      std::memcpy(output + peer * bytes, piece_from(peer), bytes);
    }
  }
}

}  // namespace funcol::detail::shm
