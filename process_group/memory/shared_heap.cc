#include "memory/shared_heap.h"

#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/cgroup.h"
#include "base/status.h"

namespace funcol {
namespace detail {
namespace {

uint64_t page_bytes() {
  static const auto bytes = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  return bytes;
}

// Once this much has passed through a core's own cache, what was there before has left it.
int64_t cooling_bytes() {
  static const int64_t bytes =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 1 << 20, 4 << 20) * 3 / 2;
  return bytes;
}

// Eight sizes for each doubling: blocks are reused across like sizes, and the slack is not touched.
uint64_t extent_for(uint64_t bytes) {
  const uint64_t grain = std::max<uint64_t>(std::bit_floor(bytes) / 8, 1);
  return round_up(round_up(bytes, grain) + sizeof(BlockHeader), page_bytes());
}

// A sparse file accepts any size, and the kernel would end the process as the pages were touched.
absl::Status check_fits_machine(int64_t bytes) {
  static const uint64_t machine_bytes = [] {
    struct sysinfo machine{};
    sysinfo(&machine);
    const uint64_t ram = uint64_t{machine.totalram} * machine.mem_unit;
    return std::min(ram, cgroup_memory_limit().value_or(ram)) +
           uint64_t{machine.totalswap} * machine.mem_unit;
  }();
  if (static_cast<uint64_t>(bytes) <= machine_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(text("cannot allocate ", bytes,
                                           " bytes: this process may use ", machine_bytes,
                                           " bytes of memory"));
}

}  // namespace

absl::StatusOr<std::shared_ptr<HeapFile>> SharedHeap::file() {
  const std::lock_guard lock(mutex_);
  FUNCOL_RETURN_IF_ERROR(open_file());
  return file_;
}

absl::StatusOr<Ref<Memory>> SharedHeap::allocate(int64_t bytes, Reuse reuse) {
  FUNCOL_RETURN_IF_ERROR(check_fits_machine(bytes));
  const uint64_t extent = extent_for(bytes);
  std::unique_lock lock(mutex_);
  if (file_ == nullptr) FUNCOL_RETURN_IF_ERROR(open_file());
  collect_returned();
  std::optional<Block> block = take_cached(extent, reuse);
  const bool fresh = !block;
  if (fresh) {
    FUNCOL_ASSIGN_OR_RETURN(block, carve(extent));
  }
  stats_.bytes_in_use += static_cast<int64_t>(extent);
  lock.unlock();
  if (fresh) file_->prefer_huge_pages(block->offset, sizeof(BlockHeader) + bytes);
  block->header->holders.store(1, std::memory_order_relaxed);
  block->header->extent = extent;
  block->header->bytes = bytes;
  // More like it will follow, and every rank would take a fault for each of their pages.
  if (fresh && reuse == Reuse::kCooled) file_->prefer_huge_page_around(block->offset);
  return SharedBlock::adopt(file_, block->offset, block->header);
}

std::optional<SharedHeap::Block> SharedHeap::take_cached(uint64_t extent, Reuse reuse) {
  std::deque<Block>& alike = cached_[extent];
  if (alike.empty()) return std::nullopt;
  // Blocks could not cool in a cache that cannot keep them.
  const bool cools =
      reuse == Reuse::kCooled && stats_.bytes_cached + cooling_bytes() < stats_.cache_limit / 2;
  if (cools && static_cast<int64_t>(alike.size() * extent) < cooling_bytes()) return std::nullopt;
  const Block block = reuse == Reuse::kCooled ? alike.front() : alike.back();
  if (reuse == Reuse::kCooled) {
    alike.pop_front();
  } else {
    alike.pop_back();
  }
  stats_.bytes_cached -= static_cast<int64_t>(extent);
  return block;
}

void SharedHeap::recycle(uint64_t offset, BlockHeader* header) {
  const std::lock_guard lock(mutex_);
  collect_returned();
  cache(offset, header);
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
  trim_cache();
}

absl::Status SharedHeap::open_file() {
  if (file_ != nullptr) return absl::OkStatus();
  FUNCOL_ASSIGN_OR_RETURN(file_, HeapFile::create());
  open_zones_.set(0);
  // The first page holds the file's header, which also keeps 0 from being a block's offset.
  free_.add(page_bytes(), HeapFile::zone_end(0) - page_bytes());
  return absl::OkStatus();
}

absl::StatusOr<SharedHeap::Block> SharedHeap::carve(uint64_t extent) {
  std::optional<uint64_t> offset = free_.take(extent);
  if (!offset) {
    FUNCOL_RETURN_IF_ERROR(open_zone_for(extent));
    offset = free_.take(extent);
  }
  if (absl::Status reserved = file_->reserve(*offset, extent); !reserved.ok()) {
    give_back(*offset, extent);
    return reserved;
  }
  // An open zone is already mapped, so this cannot fail.
  return Block{*offset, reinterpret_cast<BlockHeader*>(*file_->address_of(*offset)), 0};
}

absl::Status SharedHeap::open_zone_for(uint64_t extent) {
  for (int zone = 0; zone < HeapFile::kZones; ++zone) {
    const uint64_t start = HeapFile::zone_start(zone);
    const uint64_t bytes = HeapFile::zone_end(zone) - start;
    if (open_zones_.test(zone) || bytes < extent) continue;
    FUNCOL_RETURN_IF_ERROR(file_->grow_to_hold(zone));
    FUNCOL_RETURN_IF_ERROR(file_->address_of(start).status());
    open_zones_.set(zone);
    free_.add(start, bytes);
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(text("the shared heap has no room for ", extent, " bytes"));
}

void SharedHeap::cache(uint64_t offset, BlockHeader* header) {
  const auto extent = static_cast<int64_t>(header->extent);
  stats_.bytes_in_use -= extent;
  if (extent > stats_.cache_limit) {
    give_back(offset, extent);
    return;
  }
  cached_[extent].push_back({offset, header, ++frees_});
  stats_.bytes_cached += extent;
  trim_cache();
}

void SharedHeap::collect_returned() {
  if (file_ == nullptr) return;
  std::atomic<uint64_t>& returned = file_->header().returned;
  if (returned.load(std::memory_order_relaxed) == 0) return;
  for (uint64_t offset = returned.exchange(0, std::memory_order_acquire); offset != 0;) {
    auto* header = reinterpret_cast<BlockHeader*>(*file_->address_of(offset));
    const uint64_t next = header->next_returned;
    cache(offset, header);
    offset = next;
  }
}

void SharedHeap::trim_cache() {
  const auto age = [](const auto& entry) {
    return entry.second.empty() ? UINT64_MAX : entry.second.front().freed_at;
  };
  while (stats_.bytes_cached > stats_.cache_limit) {
    auto& [extent, alike] =
        *std::min_element(cached_.begin(), cached_.end(),
                          [&](const auto& a, const auto& b) { return age(a) < age(b); });
    give_back(alike.front().offset, extent);
    alike.pop_front();
    stats_.bytes_cached -= static_cast<int64_t>(extent);
  }
}

void SharedHeap::give_back(uint64_t offset, uint64_t extent) {
  file_->discard(offset, extent);
  free_.add(offset, extent);
}

}  // namespace detail

HostMemoryStats host_memory_stats() { return detail::SharedHeap::instance().stats(); }

void set_host_cache_limit(int64_t bytes) { detail::SharedHeap::instance().set_cache_limit(bytes); }

}  // namespace funcol
