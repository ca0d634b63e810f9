// How members find a group's segment while other ranks are in the host's table.
#include <absl/synchronization/notification.h>

#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "funcol/process_group/allocator.h"
#include "memory/shared_heap.h"
#include "runtime/group_handle.h"
#include "shm/host.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {

// Runs when this thread next makes a segment, which it does from inside the table.
thread_local std::function<void()> before_next_segment;

// The linker puts the second function in the place of SharedHeap::allocate_sparse.
using Allocation = absl::StatusOr<detail::Ref<detail::Memory>>;
Allocation allocate_sparse(detail::SharedHeap* heap, int64_t bytes) asm("__real_" SPARSE_SYMBOL);
Allocation allocate_later(detail::SharedHeap* heap, int64_t bytes) asm("__wrap_" SPARSE_SYMBOL);
Allocation allocate_later(detail::SharedHeap* heap, int64_t bytes) {
  if (before_next_segment) std::exchange(before_next_segment, nullptr)();
  return allocate_sparse(heap, bytes);
}

namespace {

constexpr absl::Duration kLongestPause = absl::Seconds(20);

// The ranks are threads, and so share one heap.
int64_t bytes_in_use_by_all(const ProcessGroup& world) {
  ok(world.barrier().wait());
  const int64_t bytes = host_memory_stats().bytes_in_use;
  ok(world.barrier().wait());
  return bytes;
}

TEST_CASE("A rank that is paused while it joins a group holds up no other rank") {
  absl::Notification paused;
  absl::Notification others_done;
  on_ranks(4, [&](const ProcessGroup& world) {
    const int64_t before = bytes_in_use_by_all(world);
    {
      const auto bystanders = ok(world.subgroup({0, 2}));
      before_next_segment = [&] {
        if (world.rank() == 3) paused.Notify();
        EXPECT((world.rank() == 3 ? others_done : paused)
                   .WaitForNotificationWithTimeout(kLongestPause));
      };
      const auto with_paused = ok(world.subgroup({2, 3}));
      before_next_segment = nullptr;
      if (bystanders) ok(bystanders->barrier().wait());
      if (world.rank() == 0) others_done.Notify();
      // Rank 3 has to give up the segment that it made, and take rank 2's.
      if (with_paused) ok(with_paused->barrier().wait());
    }
    EXPECT(bytes_in_use_by_all(world) == before);
  });
}

TEST_CASE("Ranks that join many groups at once all meet, and leave no segment behind") {
  constexpr int kGroups = 32;
  constexpr uint64_t kBuckets = std::tuple_size_v<decltype(detail::shm::Directory::buckets)>;
  on_ranks(4, [](const ProcessGroup& world) {
    detail::Backend& backend = detail::communicator_of(world).engine().backend();
    const int64_t before = bytes_in_use_by_all(world);
    for (int round = 0; round < 30; ++round) {
      std::vector<std::unique_ptr<detail::Membership>> groups(kGroups);
      for (int step = 0; step < kGroups; ++step) {
        // All keys share a bucket, and each rank takes them in an order of its own.
        const int index = step * (2 * world.rank() + 1) % kGroups;
        const uint64_t key = (round * kGroups + index) * kBuckets;
        groups[index] = ok(backend.join(key, key, {0, 1, 2, 3}, world.rank()));
        if (world.rank() == 0)
          groups[index]->announce_failure(absl::AbortedError(std::to_string(index)));
      }
      ok(world.barrier().wait());
      for (int index = 0; index < kGroups; ++index) {
        EXPECT(groups[index]->announced_failure().message() == std::to_string(index));
      }
    }
    EXPECT(bytes_in_use_by_all(world) == before);
  });
}

}  // namespace
}  // namespace funcol::test
