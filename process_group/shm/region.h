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

absl::Status allocate_result(Transfer& transfer, Reuse reuse);

// Allocates the transfer's result, if this rank needs a result and has none yet.
inline absl::Status provide_result(Transfer& transfer, int rank, Reuse reuse = Reuse::kHot) {
  const bool needed = transfer.makes_result && !transfer.result && transfer.receives(rank);
  return needed ? allocate_result(transfer, reuse) : absl::OkStatus();
}

// Makes the block at `address`, from `offset` on, the transfer's result.
absl::Status share_result(Transfer& transfer, const Host& host, Address address, int64_t offset);

// Makes `piece`, of this rank's own input, the transfer's result, if the piece's memory allows it.
bool alias_result(Transfer& transfer, const Piece& piece);

// Whether other ranks may also hold the result's memory, and the result is large enough to gain.
inline bool may_share_result(const Transfer& transfer) {
  return transfer.makes_result && transfer.allocator == nullptr &&
         transfer.result_bytes > kLargestPrivateBytes;
}

// Chooses cached or streaming stores for a transfer's output.
Stores stores_for(const Transfer& transfer, int ranks);

}  // namespace funcol::detail::shm
