#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/fork.h"
#include "funcol/process_group/allocator.h"
#include "memory/free_extents.h"
#include "memory/heap_file.h"
#include "memory/hold_table.h"
#include "memory/shared_block.h"

namespace funcol::detail {

// This process's allocator of memory that the host's other ranks can map. Touching fresh pages
// costs many times a copy, so freed blocks are cached by size. When the cache is over its limit,
// the least recently used blocks go back to the system. Thread-safe.
class SharedHeap {
 public:
  static SharedHeap& instance() { return process_local<SharedHeap>(); }
  SharedHeap();

  absl::StatusOr<std::shared_ptr<HeapFile>> file();

  // allocate, allocate_sparse and hold always return a SharedBlock. `allocate` leaves the bytes
  // uninitialised.
  absl::StatusOr<Ref<Memory>> allocate(int64_t bytes, Reuse reuse = Reuse::kHot);
  // Allocates zeros, of which only the touched pages take memory. The block is never cached.
  absl::StatusOr<Ref<Memory>> allocate_sparse(int64_t bytes);
  // Adds a hold on a block of any heap. Some process must hold the block throughout the call.
  absl::StatusOr<Ref<Memory>> hold(std::shared_ptr<HeapFile> file, uint64_t offset);

  void release(const Hold& hold);
  // Caches the blocks whose last holder was another process.
  void take_back_returned();

  HostMemoryStats stats();
  void set_cache_limit(int64_t bytes);

 private:
  // A block of this heap whose only hold is this process's. Cached blocks keep that hold, so that
  // dropping a dead process's holds also frees its cache.
  struct Block {
    uint64_t offset;
    BlockHeader* header;
    HoldRecord* record;
    uint64_t freed_at = 0;
  };

  // Unlocks `lock`.
  Ref<Memory> hand_out(const Block& block, int64_t bytes, std::unique_lock<std::mutex>& lock);

  // The functions below need the mutex.
  absl::Status open_file();
  std::optional<Block> take_cached(uint64_t extent, Reuse reuse);
  absl::Status check_available(uint64_t bytes);
  absl::StatusOr<Block> make_block(uint64_t extent, bool sparse);
  absl::Status make_room_for_record();
  absl::StatusOr<uint64_t> carve(uint64_t extent);
  absl::Status open_zone_for(uint64_t extent);
  void cache(Block block);
  void collect_returned();
  void trim_cache(int64_t limit);
  void free_block(const Block& block);
  void give_back(uint64_t offset, uint64_t extent);

  std::mutex mutex_;
  std::shared_ptr<HeapFile> file_;
  FreeExtents free_;
  HoldTable records_;
  // Free blocks by extent, oldest first.
  std::map<uint64_t, std::deque<Block>> cached_;
  uint64_t frees_ = 0;
  // Bytes taken from the system since available_memory() was last checked.
  uint64_t unchecked_bytes_ = 0;
  HostMemoryStats stats_;
};

}  // namespace funcol::detail
