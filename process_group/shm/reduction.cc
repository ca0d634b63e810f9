#include "shm/reduction.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/copy.h"
#include "kernels/fold.h"
#include "memory/shared_heap.h"
#include "shm/region.h"
#include "shm/tuning.h"

namespace funcol::detail::shm {
namespace {

// The opening message's flags.
constexpr uint64_t kInPlace = 1;    // The body has a Region for each part.
constexpr uint64_t kInMessage = 2;  // The body has each part.
constexpr uint64_t kSharesReduction = 4;
constexpr uint64_t kStaged = 8;  // The body has the Address of the stages.

}  // namespace

Reduction::Reduction(Rounds& rounds)
    : rounds_(rounds), views_(rounds.size()), chunks_(rounds.size()), terms_(rounds.size()) {}

absl::Status Reduction::start(Transfer& transfer) {
  transfer_ = &transfer;
  const int size = rounds_.size();
  const Piece own = transfer.input.piece(rounds_.rank());
  piece_bytes_ = own.bytes;
  split_ = transfer.pattern == Pattern::kAllReduce && size > 1 &&
           piece_bytes_ > longest_piece_from_all(size, rounds_.oversubscribed());
  parts_ = split_ || cuts_input(transfer.pattern) ? size : 1;
  longest_ = split_ ? round_up(divide_up(piece_bytes_, size), kCacheLine) : piece_bytes_;
  bool reachable = region_of(rounds_.host(), own).reachable();
  if (transfer.input.listed()) {
    reachable = true;
    for (int rank = 0; rank < size; ++rank) {
      const Piece piece = transfer.input.piece(rank);
      longest_ = std::max(longest_, piece.bytes);
      reachable &= piece.bytes == 0 || region_of(rounds_.host(), piece).reachable();
    }
  }
  const int64_t total = longest_ * parts_;
  chunk_ = std::min(longest_, std::max(kStageBytes / parts_ / kCacheLine * kCacheLine, 4 * kKiB));
  // A split reduction has a second round anyway.
  const bool fits =
      reachable ? !split_ && total <= kInlineSharedBytes : total <= kInlinePrivateBytes;
  in_place_ = !fits && reachable;
  if (!fits && !reachable) {
    const int64_t stages = std::min(kStages, divide_up(longest_, chunk_));
    FUNCOL_ASSIGN_OR_RETURN(stages_, SharedHeap::instance().allocate(stages * parts_ * chunk_,
                                                                     rounds_.reuse_across_ranks()));
  }
  reads_own_input_ = has_long_runs(own);
  stores_ = stores_for(transfer, size);
  round_start_ = folded_ = stage_ = 0;
  state_ = State::kOpen;
  return stages_ ? absl::OkStatus() : open();
}

absl::StatusOr<TransferState> Reduction::advance() {
  if (state_ == State::kOpen) {
    FUNCOL_RETURN_IF_ERROR(open());
    return TransferState::kAdvanced;
  }
  if (state_ == State::kFold) return fold_some();
  if (!rounds_.complete()) return TransferState::kBlocked;
  if (state_ == State::kAwaitOpening) return read_opening();
  rounds_.prefetch_next_message(sizeof(Region));
  return state_ == State::kAwaitChunk ? fold_some() : TransferState::kFinished;
}

bool Reduction::continue_as_gather() {
  if (!split_ || (opening_.flags_of_all & kSharesReduction) != 0) return false;
  Transfer& transfer = *transfer_;
  const Piece whole = transfer.output.piece(0);
  std::byte* output = whole.start(whole.views.front());
  const auto share = [&](int rank) {
    View view = View::contiguous(output + range_of(rank).from, range_of(rank).bytes);
    view.memory = transfer.result.get();
    return view;
  };
  transfer.pattern = Pattern::kAllGather;
  transfer.makes_result = false;
  transfer.piece_bytes = 0;
  transfer.input.clear();
  transfer.input.add(share(rounds_.rank()));
  transfer.output.clear();
  for (int rank = 0; rank < rounds_.size(); ++rank) transfer.output.add_listed(share(rank));
  return true;
}

Reduction::Range Reduction::range_of(int rank) const {
  if (!split_) return {0, transfer_->receives(rank) ? transfer_->input.piece(rank).bytes : 0};
  const int64_t from = std::min(rank * longest_, piece_bytes_);
  return {from, std::min(longest_, piece_bytes_ - from)};
}

absl::Status Reduction::open() {
  Transfer& transfer = *transfer_;
  const bool shares = split_ && may_share_result(transfer);
  Address result = kNoAddress;
  if (shares && rounds_.rank() == 0) {
    FUNCOL_RETURN_IF_ERROR(provide_result(transfer, 0, rounds_.reuse_across_ranks()));
    result = rounds_.host().address_of(transfer.result.get());
  }
  if (in_place_) {
    list_regions(rounds_.host(), transfer.input, parts_, rounds_.next_body());
  } else {
    pack_chunks();
  }
  if (stages_)
    *reinterpret_cast<Address*>(rounds_.next_body()) = rounds_.host().address_of(stages_.get());
  const uint64_t place = in_place_ ? kInPlace : stages_ ? kStaged : kInMessage;
  rounds_.post(transfer.fingerprint, place | (shares ? kSharesReduction : 0), result);
  state_ = State::kAwaitOpening;
  // Allocating after the post overlaps with the wait for the peers.
  return shares ? absl::OkStatus() : provide_result(transfer, rounds_.rank());
}

void Reduction::pack_chunks() {
  const int self = rounds_.rank();
  std::byte* chunks = stages_ ? stages_->data() : rounds_.next_body() + Slot::padding_for(chunk_);
  chunks_[self] = chunks;
  const auto pack_for = [&](int rank) {
    const Range range = range_of(rank);
    const int64_t bytes = std::min(chunk_, range.bytes - round_start_);
    if (bytes <= 0) return;
    pack(transfer_->input.piece(rank), range.from + round_start_, bytes,
         chunks + chunk_offset(rank));
  };
  if (parts_ == 1 && transfer_->pattern != Pattern::kReduce) return pack_for(self);
  for (int rank = 0; rank < rounds_.size(); ++rank) {
    if (rank != self || !reads_own_input_) pack_for(rank);
  }
}

absl::StatusOr<TransferState> Reduction::read_opening() {
  opening_ = rounds_.summary();
  if (!opening_.agreed) return TransferState::kDisagreed;
  rounds_.prefetch_next_message(0);
  const int self = rounds_.rank();
  if ((opening_.flags_of_all & kSharesReduction) != 0 && self != 0) {
    FUNCOL_RETURN_IF_ERROR(share_result(*transfer_, rounds_.host(), rounds_.message(0).result, 0));
  }
  FUNCOL_RETURN_IF_ERROR(provide_result(*transfer_, self));
  for (int peer = 0; peer < rounds_.size(); ++peer) {
    views_[peer].bytes = 0;
    if (peer == self) continue;
    const Slot& message = rounds_.message(peer);
    chunks_[peer] = message.body() + Slot::padding_for(chunk_);
    if ((message.flags & kStaged) != 0) {
      FUNCOL_ASSIGN_OR_RETURN(
          chunks_[peer], rounds_.host().data_at(*reinterpret_cast<const Address*>(message.body())));
    }
    if ((message.flags & kInPlace) == 0 || piece_bytes_ == 0) continue;
    const Region& region = region_at(message.body(), parts_ == 1 ? 0 : self);
    FUNCOL_ASSIGN_OR_RETURN(views_[peer], view_of(rounds_.host(), region, piece_bytes_));
  }
  return fold_some();
}

TransferState Reduction::fold_some() {
  const Transfer& transfer = *transfer_;
  const int self = rounds_.rank();
  const Range range = range_of(self);
  const bool chunked = (opening_.flags_of_any & kStaged) != 0;
  const int64_t round_end = chunked ? std::min(range.bytes, round_start_ + chunk_) : range.bytes;
  const int64_t slice_end = std::min(round_end, folded_ + kSliceBytes);
  while (folded_ < slice_end) {
    const int64_t at = range.from + folded_;
    int64_t bytes = slice_end - folded_;
    for (int peer = 0; peer < rounds_.size(); ++peer) {
      if (peer == self ? reads_own_input_ : views_[peer].bytes > 0) {
        const absl::Span<const std::byte> run =
            run_at(peer == self ? transfer.input.piece(self) : Piece::of(views_[peer]), at);
        terms_[peer] = run.data();
        bytes = std::min(bytes, static_cast<int64_t>(run.size()));
      } else {
        terms_[peer] = chunks_[peer] + chunk_offset(self) + (folded_ - round_start_);
      }
    }
    const Piece output = transfer.output.piece(0);
    fold_into(output.start(output.views.front()) + at, bytes);
    folded_ += bytes;
  }
  if (stores_ == Stores::kStreaming) end_streaming();
  if (folded_ >= round_end) return end_round();
  state_ = State::kFold;
  return TransferState::kAdvanced;
}

void Reduction::fold_into(std::byte* out, int64_t bytes) {
  const Transfer& transfer = *transfer_;
  const bool streams = stores_ == Stores::kStreaming;
  const bool peers_read = (opening_.flags_of_all & kSharesReduction) != 0;
  if (!streams && (!peers_read || rounds_.oversubscribed() || bytes < kShortestStringCopy)) {
    return fold(transfer.dtype, transfer.op, terms_, out, bytes);
  }
  // The fold's own stores would first fetch each line, from memory or from another core.
  alignas(kCacheLine) std::byte folded[8 * kKiB];
  const int64_t block = streams ? kKiB : std::ssize(folded);
  for (int64_t at = 0; at < bytes; at += block) {
    const int64_t length = std::min(block, bytes - at);
    fold(transfer.dtype, transfer.op, terms_, folded, length);
    if (streams) {
      stream_bytes(out + at, folded, length);
    } else {
      copy_bytes(out + at, folded, length);
    }
    for (const std::byte*& term : terms_) term += length;
  }
}

TransferState Reduction::end_round() {
  round_start_ += chunk_;
  if ((opening_.flags_of_any & kStaged) != 0 && round_start_ < longest_) {
    stage_ = (stage_ + 1) % kStages;
    if (stages_) pack_chunks();
    state_ = State::kAwaitChunk;
  } else if ((opening_.flags_of_all & kInMessage) == 0 ||
             (opening_.flags_of_all & kSharesReduction) != 0) {
    state_ = State::kAwaitClosing;
  } else {
    return TransferState::kFinished;
  }
  rounds_.post(transfer_->fingerprint, 0);
  return TransferState::kAdvanced;
}

}  // namespace funcol::detail::shm
