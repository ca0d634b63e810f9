#include <absl/cleanup/cleanup.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "base/asan.h"
#include "base/small_blocks.h"
#include "diagnostics/quick_clock.h"
#include "memory/free_extents.h"
#include "memory/heap_file.h"
#include "memory/shared_heap.h"
#include "shm/host.h"
#include "support/catch.h"

namespace funcol::detail {
namespace {

TEST_CASE("free extents give the smallest fit, and merge with both neighbours") {
  FreeExtents free;
  free.add(100, 50);
  free.add(200, 20);
  CHECK(free.take(20) == std::optional<uint64_t>(200));
  CHECK(free.take(51) == std::nullopt);
  free.add(200, 20);
  free.add(150, 50);
  CHECK(free.take(110) == std::optional<uint64_t>(100));
  CHECK(free.take(10) == std::optional<uint64_t>(210));
  CHECK(free.take(1) == std::nullopt);
}

TEST_CASE("free extents never merge across zones, which are mapped apart") {
  const uint64_t border = HeapFile::zone_start(2);
  const bool lower_first = GENERATE(false, true);
  FreeExtents free;
  free.add(lower_first ? border - 10 : border, 10);
  free.add(lower_first ? border : border - 10, 10);
  CHECK(free.take(20) == std::nullopt);
}

TEST_CASE("zones tile the heap") {
  for (int zone = 0; zone < HeapFile::kZones; ++zone) {
    CHECK(HeapFile::zone_of(HeapFile::zone_start(zone)) == zone);
    CHECK(HeapFile::zone_of(HeapFile::zone_end(zone) - 1) == zone);
  }
  CHECK(HeapFile::zone_end(HeapFile::kZones - 1) == uint64_t{1} << HeapFile::kOffsetBits);
}

TEST_CASE("a cold block is not the one last freed, and keeping blocks cold takes little memory") {
  constexpr int64_t kBytes = 100 << 10;
  const absl::Cleanup restore = [limit = host_memory_stats().cache_limit] {
    set_host_cache_limit(limit);
  };
  const auto blocks_used = [](Reuse reuse, int64_t limit) {
    set_host_cache_limit(0);
    set_host_cache_limit(limit);
    std::set<std::byte*> blocks;
    for (int turn = 0; turn < 500; ++turn) {
      blocks.insert(SharedHeap::instance().allocate(kBytes, reuse).value()->data());
    }
    return std::ssize(blocks);
  };
  CHECK(blocks_used(Reuse::kHot, 512 << 20) == 1);
  const int64_t cold_bytes = kBytes * blocks_used(Reuse::kCold, 512 << 20);
  CHECK(cold_bytes > 1 << 20);
  CHECK(cold_bytes < 7 << 20);
  CHECK(blocks_used(Reuse::kCold, 1 << 20) == 1);
}

TEST_CASE("a block that begins a huge page is held and freed like any other") {
  const int64_t in_use = host_memory_stats().bytes_in_use;
  // Too large for the first zone, so it begins another.
  Ref<Memory> block = SharedHeap::instance().allocate(HeapFile::zone_end(0)).value();
  REQUIRE(SharedBlock::from(block.get())->offset() % (2 << 20) == 0);
  CHECK(block->exclusive());
  block = {};
  CHECK(host_memory_stats().bytes_in_use <= in_use);
}

TEST_CASE("small blocks never overlap, and may be given back by a thread that then ends") {
  std::vector<unsigned char*> blocks(3000);
  for (int pass = 0; pass < 3; ++pass) {
    for (size_t bytes = 1; bytes < blocks.size(); ++bytes) {
      blocks[bytes] = static_cast<unsigned char*>(SmallBlocks::allocate(bytes));
      std::memset(blocks[bytes], static_cast<unsigned char>(bytes), bytes);
    }
    size_t spoilt = 0;
    const auto give_all = [&] {
      for (size_t bytes = 1; bytes < blocks.size(); ++bytes) {
        const auto mark = static_cast<unsigned char>(bytes);
        spoilt += bytes - std::count(blocks[bytes], blocks[bytes] + bytes, mark);
        SmallBlocks::deallocate(blocks[bytes], bytes);
      }
    };
    if (pass == 1) {
      std::thread(give_all).join();
    } else {
      give_all();
    }
    CHECK(spoilt == 0);
  }
}

TEST_CASE("small blocks that one thread frees come back to a thread that only allocates") {
  constexpr size_t kBytes = 2000;
  std::vector<void*> blocks(400);
  const auto allocate_all = [&] {
    for (void*& block : blocks) block = SmallBlocks::allocate(kBytes);
  };
  const auto free_all = [&] {
    for (void* block : blocks) SmallBlocks::deallocate(block, kBytes);
  };
  allocate_all();
  const std::set<void*> first(blocks.begin(), blocks.end());
  std::thread(free_all).join();
  // This takes the memory of any block that went back to malloc.
  const std::vector<std::vector<char>> others(blocks.size(), std::vector<char>(2048));
  allocate_all();
  const std::set<void*> second(blocks.begin(), blocks.end());
  CHECK(second.size() == blocks.size());
  const auto reused =
      std::ranges::count_if(second, [&](void* block) { return first.contains(block); });
  CHECK((under_asan() || reused > 300));
  free_all();
}

TEST_CASE("the quick clock stays with the system's, also after pauses") {
  // A reading errs by a 256th of a millisecond or so, which leaves room for the system's own steps.
  constexpr int64_t kToleranceNs = 200'000;
  QuickClock clock;
  int64_t worst = 0;
  for (int reading = 1; reading <= 300'000; ++reading) {
    if (reading % 100'000 == 0) absl::SleepFor(absl::Milliseconds(5));
    const int64_t before = absl::GetCurrentTimeNanos();
    const int64_t now = clock.now();
    worst = std::max({worst, before - now, now - absl::GetCurrentTimeNanos()});
  }
  CHECK(worst < kToleranceNs);
}

cpu_set_t on(std::initializer_list<int> cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  return set;
}

TEST_CASE("a rank is oversubscribed when more ranks than cores contend for its cores") {
  using shm::is_oversubscribed;
  CHECK_FALSE(is_oversubscribed({on({0, 1}), on({0, 1})}, 0, std::nullopt));
  CHECK(is_oversubscribed({on({0, 1}), on({0, 1}), on({0, 1})}, 0, std::nullopt));
  CHECK_FALSE(is_oversubscribed({on({0}), on({1}), on({2})}, 1, std::nullopt));
  CHECK(is_oversubscribed({on({0}), on({0}), on({1, 2, 3})}, 1, std::nullopt));
  CHECK_FALSE(is_oversubscribed({on({0}), on({0}), on({1, 2, 3})}, 2, std::nullopt));
  CHECK(is_oversubscribed({on({0, 1, 2, 3}), on({0, 1, 2, 3})}, 0, 1.5));
}

}  // namespace
}  // namespace funcol::detail
