#include "memory/shared_heap.h"

#include <absl/time/clock.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "base/arithmetic.h"
#include "base/deadline.h"
#include "base/status.h"
#include "memory/available_memory.h"
#include "memory/fork_snapshots.h"
#include "memory/peer_heaps.h"

namespace funcol {
namespace detail {
namespace {

uint64_t page_bytes() {
  static const auto bytes = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  return bytes;
}

// Passing this many bytes through a core's own cache evicts the earlier contents.
int64_t eviction_bytes() {
  static const int64_t bytes =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 1 << 20, 4 << 20) * 3 / 2;
  return bytes;
}

// Eight size classes for each doubling, so similar sizes share blocks. The slack is never touched.
uint64_t extent_for(uint64_t bytes) {
  const uint64_t grain = std::max<uint64_t>(std::bit_floor(bytes) / 8, 1);
  return round_up(round_up(bytes, grain) + sizeof(BlockHeader), page_bytes());
}

}  // namespace

// Every rank in a cgroup has its own cache, so the limit shrinks with the cgroup's memory.
SharedHeap::SharedHeap()
    : stats_{.cache_limit =
                 static_cast<int64_t>(std::min<uint64_t>(512 << 20, total_memory() / 16))} {}

absl::StatusOr<std::shared_ptr<HeapFile>> SharedHeap::file() {
  const std::lock_guard lock(mutex_);
  FUNCOL_RETURN_IF_ERROR(open_file());
  return file_;
}

absl::StatusOr<Ref<Memory>> SharedHeap::allocate(int64_t bytes, Reuse reuse) {
  if (static_cast<uint64_t>(bytes) > total_memory()) {
    return absl::ResourceExhaustedError(text("cannot allocate ", bytes,
                                             " bytes: this machine or its cgroup has ",
                                             total_memory(), " bytes of memory"));
  }
  const uint64_t extent = extent_for(bytes);
  std::unique_lock lock(mutex_);
  if (file_ == nullptr) FUNCOL_RETURN_IF_ERROR(open_file());
  collect_returned();
  if (const std::optional<Block> cached = take_cached(extent, reuse)) {
    return hand_out(*cached, bytes, lock);
  }
  absl::Status available = check_available(bytes);
  // A rank may have just died, and the Sweeper takes a moment to free what it held.
  for (const Deadline deadline(absl::Seconds(1)); !available.ok() && !deadline.passed();) {
    lock.unlock();
    if (PeerHeaps::instance().empty()) return available;
    absl::SleepFor(absl::Milliseconds(10));
    lock.lock();
    available = check_available(bytes);
  }
  FUNCOL_RETURN_IF_ERROR(available);
  FUNCOL_ASSIGN_OR_RETURN(const Block block, make_block(extent, /*sparse=*/false));
  Ref<Memory> memory = hand_out(block, bytes, lock);
  if (bytes <= kMostCommittedBytes) file_->commit(block.offset, sizeof(BlockHeader) + bytes);
  // More cold blocks will follow, and every rank would take a fault for each of their pages.
  if (reuse == Reuse::kCold) file_->prefer_huge_page_around(block.offset);
  return memory;
}

void commit_large(const Memory& memory) {
  const SharedBlock* block = SharedBlock::from(&memory);
  if (block == nullptr || block->bytes() <= kMostCommittedBytes) return;
  (*SharedHeap::instance().file())->commit(block->offset(), sizeof(BlockHeader) + block->bytes());
}

absl::StatusOr<Ref<Memory>> SharedHeap::allocate_sparse(int64_t bytes) {
  std::unique_lock lock(mutex_);
  FUNCOL_RETURN_IF_ERROR(open_file());
  collect_returned();
  FUNCOL_ASSIGN_OR_RETURN(const Block block, make_block(extent_for(bytes), /*sparse=*/true));
  return hand_out(block, bytes, lock);
}

Ref<Memory> SharedHeap::hand_out(const Block& block, int64_t bytes,
                                 std::unique_lock<std::mutex>& lock) {
  stats_.bytes_in_use += static_cast<int64_t>(block.header->extent);
  lock.unlock();
  block.header->bytes = bytes;
  block.record->forks_before.store(ForkSnapshots::forks_so_far(), std::memory_order_relaxed);
  return SharedBlock::adopt({file_, block.offset, block.header, block.record});
}

absl::StatusOr<Ref<Memory>> SharedHeap::hold(std::shared_ptr<HeapFile> file, uint64_t offset) {
  FUNCOL_ASSIGN_OR_RETURN(BlockHeader * header, file->block_at(offset));
  std::unique_lock lock(mutex_);
  if (records_.full()) FUNCOL_RETURN_IF_ERROR(make_room_for_record());
  header->holders.fetch_add(1, std::memory_order_acq_rel);
  HoldRecord* record = records_.add(*file, offset, ForkSnapshots::forks_so_far());
  lock.unlock();
  return SharedBlock::adopt({std::move(file), offset, header, record});
}

void SharedHeap::release(const Hold& hold) {
  const std::lock_guard lock(mutex_);
  // Only a holder can add a hold, so a sole holder can safely keep its hold for the cache.
  if (hold.file->owned() && hold.header->holders.load(std::memory_order_acquire) == 1) {
    cache({hold.offset, hold.header, hold.record});
  } else {
    records_.remove(hold.record);
    hold.file->drop_hold(hold.offset, hold.header);
  }
  if (hold.file->owned()) collect_returned();
}

void SharedHeap::take_back_returned() {
  const std::lock_guard lock(mutex_);
  collect_returned();
}

std::optional<SharedHeap::Block> SharedHeap::take_cached(uint64_t extent, Reuse reuse) {
  std::deque<Block>& alike = cached_[extent];
  if (alike.empty()) return std::nullopt;
  // Leave blocks to go cold only if the cache has room to keep enough of them.
  const bool wants_cold =
      reuse == Reuse::kCold && stats_.bytes_cached + eviction_bytes() < stats_.cache_limit / 2;
  if (wants_cold && static_cast<int64_t>(alike.size() * extent) < eviction_bytes())
    return std::nullopt;
  const Block block = reuse == Reuse::kCold ? alike.front() : alike.back();
  if (reuse == Reuse::kCold) {
    alike.pop_front();
  } else {
    alike.pop_back();
  }
  stats_.bytes_cached -= static_cast<int64_t>(extent);
  return block;
}

HostMemoryStats SharedHeap::stats() {
  const std::lock_guard lock(mutex_);
  collect_returned();
  return stats_;
}

void SharedHeap::set_cache_limit(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  stats_.cache_limit = std::max<int64_t>(bytes, 0);
  collect_returned();
  trim_cache(stats_.cache_limit);
}

absl::Status SharedHeap::open_file() {
  if (file_ != nullptr) return absl::OkStatus();
  FUNCOL_ASSIGN_OR_RETURN(file_, HeapFile::create());
  // The first page holds the file's header, which also keeps 0 from being a block's offset.
  free_.add(page_bytes(), HeapFile::zone_end(0) - page_bytes());
  return absl::OkStatus();
}

// A sparse file accepts any size, and the kernel would kill some process as the pages were touched.
// The reserve grows with this process's usage, so that ranks that use little can go on.
absl::Status SharedHeap::check_available(uint64_t bytes) {
  constexpr uint64_t kCheckedEvery = 4 << 20;
  constexpr int64_t kLargestReserve = 256 << 20;
  // The smallest block takes a page, which may have 64 KiB.
  unchecked_bytes_ += std::max(bytes, page_bytes());
  if (unchecked_bytes_ < kCheckedEvery) return absl::OkStatus();
  const uint64_t reserve = std::min(stats_.bytes_in_use / 8, kLargestReserve);
  uint64_t available = available_memory();
  if (available < bytes + reserve && stats_.bytes_cached > 0) {
    trim_cache(0);
    available = available_memory();
  }
  if (available < bytes + reserve) {
    return absl::ResourceExhaustedError(
        text("cannot allocate ", bytes, " bytes: this machine or its cgroup has ", available,
             " available, and this process, which uses ", stats_.bytes_in_use, ", leaves ", reserve,
             " for others"));
  }
  unchecked_bytes_ = 0;
  return absl::OkStatus();
}

absl::StatusOr<SharedHeap::Block> SharedHeap::make_block(uint64_t extent, bool sparse) {
  FUNCOL_RETURN_IF_ERROR(make_room_for_record());
  FUNCOL_ASSIGN_OR_RETURN(const uint64_t offset, carve(extent));
  // An open zone is already mapped, so block_at cannot fail.
  BlockHeader* header = *file_->block_at(offset);
  header->holders.store(1, std::memory_order_relaxed);
  header->extent = extent;
  header->sparse = sparse;
  return Block{offset, header, records_.add(*file_, offset, HoldRecord::kNotInherited)};
}

absl::Status SharedHeap::make_room_for_record() {
  if (!records_.full()) return absl::OkStatus();
  FUNCOL_RETURN_IF_ERROR(open_file());
  FUNCOL_ASSIGN_OR_RETURN(const uint64_t offset, carve(HoldTable::kChunkBytes));
  records_.grow(*file_, offset);
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> SharedHeap::carve(uint64_t extent) {
  std::optional<uint64_t> offset = free_.take(extent);
  if (!offset) {
    FUNCOL_RETURN_IF_ERROR(open_zone_for(extent));
    offset = free_.take(extent);
  }
  if (absl::Status reserved = file_->reserve(*offset, extent); !reserved.ok()) {
    give_back(*offset, extent);
    return reserved;
  }
  // address_of also unpoisons the blocks that used to lie in the range.
  FUNCOL_RETURN_IF_ERROR(file_->address_of(*offset, extent).status());
  return *offset;
}

// Nothing else maps a zone of this process's heap, so a mapped zone is an open zone.
absl::Status SharedHeap::open_zone_for(uint64_t extent) {
  for (int zone = 0; zone < HeapFile::kZones; ++zone) {
    const uint64_t start = HeapFile::zone_start(zone);
    const uint64_t bytes = HeapFile::zone_end(zone) - start;
    if (file_->is_mapped(zone) || bytes < extent) continue;
    FUNCOL_RETURN_IF_ERROR(file_->grow_to_hold(zone));
    FUNCOL_RETURN_IF_ERROR(file_->address_of(start).status());
    free_.add(start, bytes);
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(text("the shared heap has no room for ", extent, " bytes"));
}

void SharedHeap::cache(Block block) {
  const auto extent = static_cast<int64_t>(block.header->extent);
  stats_.bytes_in_use -= extent;
  if (block.header->sparse || extent > stats_.cache_limit) return free_block(block);
  block.record->forks_before.store(HoldRecord::kNotInherited, std::memory_order_relaxed);
  block.freed_at = ++frees_;
  cached_[extent].push_back(block);
  stats_.bytes_cached += extent;
  trim_cache(stats_.cache_limit);
}

void SharedHeap::collect_returned() {
  if (file_ == nullptr) return;
  std::atomic<uint64_t>& returned = file_->header().returned;
  if (returned.load(std::memory_order_relaxed) == 0) return;
  for (uint64_t next = returned.exchange(0, std::memory_order_acquire); next != 0;) {
    BlockHeader* header = *file_->block_at(next);
    const uint64_t offset = std::exchange(next, header->next_returned);
    if (records_.full() && !make_room_for_record().ok()) {
      stats_.bytes_in_use -= static_cast<int64_t>(header->extent);
      give_back(offset, header->extent);
      continue;
    }
    header->holders.store(1, std::memory_order_relaxed);
    cache({offset, header, records_.add(*file_, offset, HoldRecord::kNotInherited)});
  }
}

void SharedHeap::trim_cache(int64_t limit) {
  const auto age = [](const auto& entry) {
    return entry.second.empty() ? UINT64_MAX : entry.second.front().freed_at;
  };
  while (stats_.bytes_cached > limit) {
    auto& [extent, alike] = *std::ranges::min_element(cached_, {}, age);
    free_block(alike.front());
    alike.pop_front();
    stats_.bytes_cached -= static_cast<int64_t>(extent);
  }
}

void SharedHeap::free_block(const Block& block) {
  records_.remove(block.record);
  give_back(block.offset, block.header->extent);
}

void SharedHeap::give_back(uint64_t offset, uint64_t extent) {
  file_->discard(offset, extent);
  free_.add(offset, extent);
}

}  // namespace detail

HostMemoryStats host_memory_stats() { return detail::SharedHeap::instance().stats(); }

void set_host_cache_limit(int64_t bytes) { detail::SharedHeap::instance().set_cache_limit(bytes); }

}  // namespace funcol
