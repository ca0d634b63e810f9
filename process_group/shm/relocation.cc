#include "shm/relocation.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <new>
#include <optional>
#include <utility>

#include "base/arithmetic.h"
#include "base/random.h"
#include "base/status.h"
#include "kernels/copy.h"
#include "memory/shared_heap.h"
#include "shm/region.h"
#include "shm/tuning.h"

namespace funcol::detail::shm {

struct alignas(kCacheLine) RelocatedPiece {
  struct Chunk {
    int64_t from;
    int64_t bytes;
  };

  int64_t chunk_bytes() const {
    const auto share = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes / 16)));
    return std::clamp(share, kShortestRelocatedChunk, kLongestRelocatedChunk);
  }
  int64_t unclaimed() const {
    return divide_up(bytes, chunk_bytes()) - claims.load(std::memory_order_relaxed);
  }
  // From the end to the start: the end of an input is the likeliest to be in the cache, and the
  // start of a result is read first.
  std::optional<Chunk> claim() {
    const int64_t chunk = chunk_bytes();
    const int64_t left = divide_up(bytes, chunk) - claims.fetch_add(1, std::memory_order_relaxed);
    if (left <= 0) return std::nullopt;
    return Chunk{(left - 1) * chunk, std::min(chunk, bytes - (left - 1) * chunk)};
  }

  // In the sender's memory. Null unless the piece is one run.
  const std::byte* source;
  Region target;
  int64_t bytes;
  // Both relaxed: they only divide the work, and the next rounds order the copies.
  std::atomic<int64_t> claims{0};
  std::atomic<bool> sender_has_begun{false};
};

namespace {

// The body of an offer. A RelocatedPiece for each part of the input follows.
struct alignas(sizeof(Slot)) Offer {
  RelocatedPiece* pieces() { return reinterpret_cast<RelocatedPiece*>(this + 1); }

  pid_t process;
  const uint64_t* cookie_address;
  uint64_t cookie;
};
static_assert(sizeof(Slot) + sizeof(Offer) == kCacheLine);

bool read_process_memory(pid_t process, const void* source, void* target, int64_t bytes) {
  const iovec local{target, static_cast<size_t>(bytes)};
  const iovec remote{const_cast<void*>(source), static_cast<size_t>(bytes)};
  return process_vm_readv(process, &local, 1, &remote, 1, 0) == bytes;
}

int parts_of(const Transfer& transfer, const Rounds& rounds) {
  return cuts_input(transfer.pattern) ? rounds.size() : 1;
}

}  // namespace

Relocation::Relocation(Rounds& rounds)
    : rounds_(rounds), process_(getpid()), cookie_(random_id()) {}

absl::Status Relocation::start(Transfer& transfer, int64_t outgoing_bytes, Stores stores) {
  const int parts = parts_of(transfer, rounds_);
  FUNCOL_ASSIGN_OR_RETURN(block_,
                          SharedHeap::instance().allocate(outgoing_bytes + (parts - 1) * kCacheLine,
                                                          rounds_.reuse_across_ranks()));
  transfer_ = &transfer;
  stores_ = stores;
  std::swap(original_, transfer.input);
  transfer.input.clear();
  int64_t offset = 0;
  for (int part = 0; part < parts; ++part) {
    const Piece piece = original_.piece(part);
    View view = piece.views[0];
    view.offset = piece.start(view) - view.base;
    view.step = 0;
    if (parts == 1 || part != rounds_.rank()) {
      view = View::contiguous(block_->data() + offset, piece.bytes);
      view.memory = block_.get();
      offset += round_up(piece.bytes, kCacheLine);
    }
    if (parts == 1) {
      transfer.input.add(std::move(view));
    } else {
      transfer.input.add_listed(std::move(view));
    }
  }
  const bool to_itself = rounds_.world_rank(0) == rounds_.world_rank(rounds_.size() - 1);
  worth_offering_ = outgoing_bytes >= kOfferedBytes && !rounds_.oversubscribed() && !to_itself &&
                    original_.piece(0).is_contiguous();
  list_work();
  return absl::OkStatus();
}

void Relocation::list_work() {
  pieces_ = (new (rounds_.next_body()) Offer{process_, &cookie_, cookie_})->pieces();
  part_ = 0;
  for (int part = 0; part < parts_of(*transfer_, rounds_); ++part) {
    const Piece source = original_.piece(part);
    const Piece target = transfer_->input.piece(part);
    new (&pieces_[part])
        RelocatedPiece{source.is_contiguous() ? source.start(source.views[0]) : nullptr,
                       region_of(rounds_.host(), target),
                       target.views[0].memory == block_.get() ? source.bytes : 0};
  }
}

bool Relocation::advance() {
  const int parts = parts_of(*transfer_, rounds_);
  for (int64_t budget = kSliceBytes; budget > 0 && part_ < parts;) {
    pieces_[part_].sender_has_begun.store(true, std::memory_order_relaxed);
    if (const std::optional<RelocatedPiece::Chunk> chunk = pieces_[part_].claim()) {
      copy(original_.piece(part_), transfer_->input.piece(part_), chunk->from, chunk->bytes,
           stores_);
      budget -= chunk->bytes;
    } else {
      ++part_;
    }
  }
  return part_ == parts;
}

absl::Status RelocationHelper::start(int sender, int part) {
  auto& offer = *reinterpret_cast<Offer*>(const_cast<std::byte*>(rounds_.message(sender).body()));
  if (access_[sender] == Access::kUnknown) {
    uint64_t cookie = 0;
    const bool read =
        read_process_memory(offer.process, offer.cookie_address, &cookie, sizeof(cookie));
    access_[sender] = read && cookie == offer.cookie ? Access::kAllowed : Access::kDenied;
  }
  RelocatedPiece& piece = offer.pieces()[part];
  if (access_[sender] == Access::kDenied || piece.source == nullptr || piece.bytes == 0) {
    return absl::OkStatus();
  }
  FUNCOL_ASSIGN_OR_RETURN(block_, rounds_.host().hold(piece.target.block));
  sender_ = sender;
  process_ = offer.process;
  piece_ = &piece;
  return absl::OkStatus();
}

bool RelocationHelper::advance() {
  if (!block_) return true;
  // The sender would finish the last few chunks before this rank had read one.
  const bool worthwhile = piece_->unclaimed() > kChunksLeftToSender ||
                          !piece_->sender_has_begun.load(std::memory_order_relaxed);
  if (const auto chunk = worthwhile ? piece_->claim() : std::nullopt) {
    std::byte* target = block_->data() + piece_->target.offset + chunk->from;
    if (read_process_memory(process_, piece_->source + chunk->from, target, chunk->bytes))
      return false;
    failed_ = true;
    access_[sender_] = Access::kDenied;
  }
  release();
  return true;
}

}  // namespace funcol::detail::shm
