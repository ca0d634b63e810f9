#include "shm/region.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "memory/shared_heap.h"
#include "shm/tuning.h"

namespace funcol::detail::shm {

bool has_long_runs(const Piece& piece) {
  if (piece.views.size() != 1 || piece.views[0].conversion.changes()) return false;
  return piece.views[0].axes.empty() || piece.views[0].run >= kShortestRun;
}

Region region_of(const Host& host, const Piece& piece) {
  if (piece.bytes == 0 || !has_long_runs(piece) || piece.views[0].axes.size() > 1) return {};
  const View& view = piece.views[0];
  const Address block = host.address_of(view.memory);
  if (block == kNoAddress) return {};
  return {block, piece.start(view) - view.memory->data(), view.run,
          view.axes.empty() ? view.run : view.axes[0].stride};
}

absl::StatusOr<View> view_of(const Host& host, const Region& region, int64_t bytes) {
  FUNCOL_ASSIGN_OR_RETURN(std::byte * data, host.data_at(region.block));
  View view = View::contiguous(data + region.offset, region.run);
  view.repeat(bytes / region.run, region.stride);
  return view;
}

[[gnu::noinline]] absl::Status allocate_result(Transfer& transfer, Reuse reuse) {
  FUNCOL_ASSIGN_OR_RETURN(
      Ref<Memory> memory,
      may_share_result(transfer)
          ? SharedHeap::instance().allocate(transfer.result_bytes, reuse)
          : allocate_memory(transfer.result_bytes, Device::cpu(), {}, transfer.allocator));
  if (transfer.result_bytes > kMostCommittedBytes) commit_large(*memory);
  std::byte* data = memory->data();
  transfer.set_result(std::move(memory), data);
  return absl::OkStatus();
}

absl::Status share_result(Transfer& transfer, const Host& host, Address address, int64_t offset) {
  FUNCOL_ASSIGN_OR_RETURN(Ref<Memory> memory, host.hold(address));
  std::byte* data = memory->data() + offset;
  transfer.set_result(std::move(memory), data);
  return absl::OkStatus();
}

bool alias_result(Transfer& transfer, const Piece& piece) {
  const SharedBlock* block = SharedBlock::from(piece.views[0].memory);
  if (block == nullptr || !block->lendable() || !may_share_result(transfer) ||
      !piece.is_contiguous()) {
    return false;
  }
  transfer.set_result(Ref<Memory>::share(piece.views[0].memory), piece.start(piece.views[0]));
  return true;
}

Stores stores_for(const Transfer& transfer, int ranks) {
  const Side& side = transfer.output.views().empty() ? transfer.input : transfer.output;
  if (side.views().empty()) return Stores::kCached;
  const int64_t pieces = cuts_output(transfer.pattern) ? ranks : 1;
  return side.piece(0).bytes >= kStreamingBytes / pieces ? Stores::kStreaming : Stores::kCached;
}

}  // namespace funcol::detail::shm
