#pragma once

#include <absl/status/statusor.h>

#include <bitset>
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
#include "memory/shared_block.h"

namespace funcol::detail {

// This process's allocator of memory that the host's other ranks can map. Touching fresh pages
// costs many times a copy, so freed blocks are cached by size, and the longest unused go back to
// the system when the cache is over its limit. Any thread may call it.
class SharedHeap {
 public:
  static SharedHeap& instance() { return process_local<SharedHeap>(); }

  absl::StatusOr<std::shared_ptr<HeapFile>> file();
  // Always a SharedBlock. Its bytes are not initialised.
  absl::StatusOr<Ref<Memory>> allocate(int64_t bytes, Reuse reuse = Reuse::kLatest);
  // Takes a block that has lost its last holder.
  void recycle(uint64_t offset, BlockHeader* header);

  HostMemoryStats stats();
  void set_cache_limit(int64_t bytes);

 private:
  static constexpr int64_t kDefaultCacheLimit = int64_t{512} << 20;

  struct Block {
    uint64_t offset;
    BlockHeader* header;
    uint64_t freed_at;
  };

  // The rest need the mutex.
  absl::Status open_file();
  std::optional<Block> take_cached(uint64_t extent, Reuse reuse);
  absl::StatusOr<Block> carve(uint64_t extent);
  absl::Status open_zone_for(uint64_t extent);
  void cache(uint64_t offset, BlockHeader* header);
  void collect_returned();
  void trim_cache();
  void give_back(uint64_t offset, uint64_t extent);

  std::mutex mutex_;
  std::shared_ptr<HeapFile> file_;
  std::bitset<HeapFile::kZones> open_zones_;
  FreeExtents free_;
  // By extent, each oldest first.
  std::map<uint64_t, std::deque<Block>> cached_;
  uint64_t frees_ = 0;
  HostMemoryStats stats_{.cache_limit = kDefaultCacheLimit};
};

}  // namespace funcol::detail
