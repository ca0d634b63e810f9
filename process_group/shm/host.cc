#include "shm/host.h"

#include <algorithm>
#include <new>
#include <utility>

#include "base/asan.h"
#include "base/random.h"
#include "base/status.h"
#include "memory/peer_heaps.h"
#include "memory/shared_block.h"
#include "memory/shared_heap.h"
#include "shm/cores.h"

namespace funcol::detail::shm {
namespace {

size_t rank_in(Address address) { return address >> HeapFile::kOffsetBits; }
uint64_t offset_in(Address address) { return address % (Address{1} << HeapFile::kOffsetBits); }

}  // namespace

absl::StatusOr<Ref<Memory>> Host::make_board(int size) {
  FUNCOL_ASSIGN_OR_RETURN(Ref<Memory> board, SharedHeap::instance().allocate(
                                                 sizeof(Directory) + size * sizeof(RankPage)));
  (new (board->data()) Directory)->world_id = random_id();
  auto* pages = reinterpret_cast<RankPage*>(board->data() + sizeof(Directory));
  std::uninitialized_value_construct_n(pages, size);
  return board;
}

absl::StatusOr<std::unique_ptr<Host>> Host::attach(int rank, int world_rank,
                                                   std::vector<std::shared_ptr<HeapFile>> heaps,
                                                   uint64_t board, absl::Duration timeout) {
  std::unique_ptr<Host> host(new Host);
  host->rank_ = rank;
  host->world_rank_ = world_rank;
  host->timeout_ = timeout;
  host->heaps_ = std::move(heaps);
  FUNCOL_ASSIGN_OR_RETURN(host->board_, host->hold_board(board));
  host->page(rank).cores = allowed_cores();
  FUNCOL_RETURN_IF_ERROR(host->liveness_thread_.start(host->page(rank).liveness));
  return host;
}

Host::~Host() {
  leave();
  board_ = {};
  heaps_.clear();
  PeerHeaps::instance().check_all();
}

absl::StatusOr<Ref<Memory>> Host::hold_board(uint64_t offset) const {
  HeapFile& heap = *heaps_.front();
  if (!heap.begin_reading()) return absl::UnavailableError("the host's first rank has died");
  absl::StatusOr<Ref<Memory>> board = SharedHeap::instance().hold(heaps_.front(), offset);
  heap.end_reading();
  return board;
}

Address Host::address_of(const Memory* memory) const {
  const SharedBlock* block = SharedBlock::from(memory);
  if (block == nullptr) return kNoAddress;
  const auto has_block = [&](const auto& heap) { return heap.get() == block->file(); };
  // A result that came from another rank can be passed on in place.
  const auto owner = has_block(heaps_[rank_])
                         ? heaps_.begin() + rank_
                         : std::find_if(heaps_.begin(), heaps_.end(), has_block);
  if (owner == heaps_.end()) return kNoAddress;
  return static_cast<Address>(owner - heaps_.begin()) << HeapFile::kOffsetBits | block->offset();
}

absl::StatusOr<std::byte*> Host::data_at(Address address) const {
  HeapFile& heap = *heaps_[rank_in(address)];
  const uint64_t offset = offset_in(address);
  uint64_t bytes = 0;
  if (under_asan()) {
    FUNCOL_ASSIGN_OR_RETURN(const BlockHeader* block, heap.block_at(offset));
    bytes = block->bytes;
  }
  return heap.address_of(offset + sizeof(BlockHeader), bytes);
}

absl::StatusOr<Ref<Memory>> Host::hold(Address address) const {
  return SharedHeap::instance().hold(heaps_[rank_in(address)], offset_in(address));
}

}  // namespace funcol::detail::shm
