#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>

#include "kernels/stream.h"
#include "kernels/view.h"
#include "shm/host.h"
#include "transport/transfer.h"

namespace funcol::detail::shm {

// A piece as another rank can reach it: equally spaced runs in a shared block. Any slice of a dense
// tensor along one dim has this form.
struct Region {
  bool reachable() const { return block != kNoAddress; }

  Address block = kNoAddress;
  int64_t offset = 0;
  int64_t run = 0;
  int64_t stride = 0;
};

// Whether a piece is one view whose runs are worth taking, as they are, one at a time.
bool has_long_runs(const Piece& piece);

// Not reachable if the piece is empty, private, or laid out in any other way.
Region region_of(const Host& host, const Piece& piece);

absl::StatusOr<View> view_of(const Host& host, const Region& region, int64_t bytes);

// Gives the transfer a result of its own, if it needs one on this rank and has none.
absl::Status provide_result(Transfer& transfer, int rank, Reuse reuse = Reuse::kHot);

// Makes the block at `address`, from `offset` on, the transfer's result.
absl::Status share_result(Transfer& transfer, const Host& host, Address address, int64_t offset);

// Whether the result is allowed to be, and is worth being, memory that other ranks also hold.
inline bool may_share_result(const Transfer& transfer) {
  return transfer.makes_result && transfer.allocator == nullptr &&
         transfer.result_bytes > kLargestPrivateBytes;
}

// For memory that one rank writes and another reads. Ranks that share cores share their caches.
inline Reuse reuse_across_ranks(const Host& host) {
  return host.oversubscribed() ? Reuse::kHot : Reuse::kCold;
}

// For writing a transfer's output.
Stores stores_for(const Transfer& transfer, int ranks);

}  // namespace funcol::detail::shm
