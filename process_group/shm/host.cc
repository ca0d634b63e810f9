#include "shm/host.h"

#include <algorithm>
#include <new>
#include <utility>

#include "base/asan.h"
#include "base/cgroup.h"
#include "base/random.h"
#include "base/status.h"
#include "memory/peer_heaps.h"
#include "memory/shared_block.h"
#include "memory/shared_heap.h"

namespace funcol::detail::shm {
namespace {

size_t rank_in(Address address) { return address >> HeapFile::kOffsetBits; }
uint64_t offset_in(Address address) { return address % (Address{1} << HeapFile::kOffsetBits); }

cpu_set_t allowed_cores() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) {
    // The machine has more cores than the set has bits.
    for (int core = 0; core < CPU_SETSIZE; ++core) CPU_SET(core, &cores);
  }
  return cores;
}

}  // namespace

bool is_oversubscribed(absl::Span<const cpu_set_t> cores_of_ranks, int rank,
                       std::optional<double> quota) {
  if (quota && *quota < static_cast<double>(cores_of_ranks.size())) return true;
  int rivals = 0;
  cpu_set_t contested;
  CPU_ZERO(&contested);
  for (const cpu_set_t& cores : cores_of_ranks) {
    cpu_set_t common;
    CPU_AND(&common, &cores, &cores_of_ranks[rank]);
    if (CPU_COUNT(&common) == 0) continue;
    ++rivals;
    CPU_OR(&contested, &contested, &cores);
  }
  return rivals > CPU_COUNT(&contested);
}

absl::StatusOr<Ref<Memory>> Host::make_board(int size) {
  FUNCOL_ASSIGN_OR_RETURN(Ref<Memory> board, SharedHeap::instance().allocate(
                                                 sizeof(Directory) + size * sizeof(RankPage)));
  (new (board->data()) Directory)->world_id = random_id();
  auto* pages = reinterpret_cast<RankPage*>(board->data() + sizeof(Directory));
  std::uninitialized_value_construct_n(pages, size);
  return board;
}

absl::StatusOr<std::unique_ptr<Host>> Host::attach(int rank,
                                                   std::vector<std::shared_ptr<HeapFile>> heaps,
                                                   uint64_t board) {
  std::unique_ptr<Host> host(new Host);
  host->rank_ = rank;
  host->heaps_ = std::move(heaps);
  HeapFile& first = host->heap(0);
  if (!first.begin_reading()) return absl::UnavailableError("the host's first rank has died");
  absl::StatusOr<Ref<Memory>> held = SharedHeap::instance().hold(host->heaps_[0], board);
  first.end_reading();
  FUNCOL_ASSIGN_OR_RETURN(host->board_, std::move(held));
  host->page(rank).cores = allowed_cores();
  host->page(rank).cpu_quota = cgroup_cpu_quota();
  FUNCOL_RETURN_IF_ERROR(host->liveness_thread_.start(host->page(rank).liveness));
  return host;
}

Host::~Host() {
  leave();
  board_ = {};
  heaps_.clear();
  PeerHeaps::instance().check_all();
}

void Host::compare_cores() {
  std::vector<cpu_set_t> cores(size());
  for (int rank = 0; rank < size(); ++rank) cores[rank] = page(rank).cores;
  for (int rank = 0; rank < size(); ++rank) {
    // Ranks that are not pinned are all alike, and each answer takes a pass over all ranks.
    const bool like_previous = rank > 0 && CPU_EQUAL(&cores[rank], &cores[rank - 1]) &&
                               page(rank).cpu_quota == page(rank - 1).cpu_quota;
    oversubscribed_.push_back(like_previous ? oversubscribed(rank - 1)
                                            : is_oversubscribed(cores, rank, page(rank).cpu_quota));
  }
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
