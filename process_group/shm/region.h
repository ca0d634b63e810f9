#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>

#include "kernels/stream.h"
#include "kernels/view.h"
#include "shm/host.h"
#include "transport/transfer.h"

namespace funcol::detail::shm {

// Describes a piece so that another rank can reach it: equally spaced runs in a shared block. Any
// slice of a dense tensor along one dim has this form.
struct Region {
  bool reachable() const { return block != kNoAddress; }

  Address block = kNoAddress;
  int64_t offset = 0;
  int64_t run = 0;
  int64_t stride = 0;
};

// Whether a piece is one view, with no conversion, whose runs are long enough to read in place.
bool has_long_runs(const Piece& piece);

// The region is not reachable if the piece is empty, is private, or does not have a Region's form.
Region region_of(const Host& host, const Piece& piece);

// Lists the Region of each of a side's first `count` pieces in a message. Returns the list's end.
inline std::byte* list_regions(const Host& host, const Side& side, int count, std::byte* list) {
  auto* regions = reinterpret_cast<Region*>(list);
  for (int index = 0; index < count; ++index) regions[index] = region_of(host, side.piece(index));
  return list + count * sizeof(Region);
}
inline const Region& region_at(const std::byte* list, int index) {
  return reinterpret_cast<const Region*>(list)[index];
}

absl::StatusOr<View> view_of(const Host& host, const Region& region, int64_t bytes);

// Allocates the transfer's result, if this rank needs a result and has none yet.
absl::Status provide_result(Transfer& transfer, int rank, Reuse reuse = Reuse::kHot);

// Makes the block at `address`, from `offset` on, the transfer's result.
absl::Status share_result(Transfer& transfer, const Host& host, Address address, int64_t offset);

// Makes `piece`, of this rank's own input, the transfer's result, if the piece's memory allows it.
bool alias_result(Transfer& transfer, const Piece& piece);

// Whether other ranks may also hold the result's memory, and the result is large enough to gain.
inline bool may_share_result(const Transfer& transfer) {
  return transfer.makes_result && transfer.allocator == nullptr &&
         transfer.result_bytes > kLargestPrivateBytes;
}

// The reuse policy for memory that one rank writes and another reads. Oversubscribed ranks share
// cores, and therefore caches, so they gain nothing from cold blocks.
inline Reuse reuse_across_ranks(const Host& host) {
  return host.oversubscribed() ? Reuse::kHot : Reuse::kCold;
}

// Chooses cached or streaming stores for a transfer's output.
Stores stores_for(const Transfer& transfer, int ranks);

}  // namespace funcol::detail::shm
