#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "funcol/process_group/allocator.h"
#include "nccl/gpu.h"

namespace funcol::detail::nccl {

// A stream that calls have been given, and on which their results are freed with no fence: its
// later calls are ordered after the release anyway. A fence is recorded only when something else
// needs such a block. That is safe because a stream must outlive its tensors, and the last of its
// `residents` records a fence as it goes. DeviceCache's mutex guards all but the first two fields.
struct HomeStream {
  CUstream stream = nullptr;
  // The stream is known to be this GPU's. Relaxed: it only saves a check.
  std::atomic<bool> validated{false};
  int64_t residents = 0;
  // As DeviceCache::releases: the latest release on this stream, and the latest that `fence`
  // follows.
  uint64_t released = 0;
  uint64_t fenced = 0;
  EventRef fence;
};

// How far the GPU has got with one dispatcher's tasks, which run one after another. Release and
// acquire pass on that the host has seen them finish.
struct LaunchOrder {
  std::atomic<uint64_t> finished{0};
  // Whether the other tasks finish will never be known.
  std::atomic<bool> lost{false};
};

// What new work is known to follow.
struct StreamPoint {
  CUstream stream = nullptr;
  // DeviceCache::releases from before the point in `stream` that the work follows.
  uint64_t releases = UINT64_MAX;
  // If set, the work also follows all of this order's tasks so far.
  const LaunchOrder* order = nullptr;
};

// A range of a GPU's memory, and the events that must complete before the range is reused.
struct DeviceBlock {
  bool in_flight() const {
    return order != nullptr && order->finished.load(std::memory_order_acquire) < last_launch;
  }

  std::byte* data = nullptr;
  int64_t bytes = 0;
  // For borrowed memory: returns the memory to its owner.
  std::function<void()> release;
  absl::InlinedVector<EventRef, 1> fences;
  // If set, the block was released on this stream with no fence, as release number `released`.
  std::shared_ptr<HomeStream> home;
  uint64_t released = 0;
  // The first `last_launch` tasks of this order may touch the block.
  std::shared_ptr<const LaunchOrder> order;
  uint64_t last_launch = 0;
  // The default stream could not be fenced at the time, because of a capture elsewhere.
  bool needs_default_fence = false;
};

// A block in use. Held by tensors, by graphs, and by calls that `note_launch` does not stand for,
// until they finish. The destructor makes no CUDA call.
class Allocation {
 public:
  Allocation(DeviceCache& cache, DeviceBlock taken) : block(std::move(taken)), cache_(cache) {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  // Task number `launch` of the order, from 1, touches the block. Returns true if the task need not
  // hold the block, which can then go to the order's later tasks as soon as its tensors are gone.
  bool note_launch(const std::shared_ptr<const LaunchOrder>& order, uint64_t launch);

  DeviceBlock block;

 private:
  // The only order that may write to `block`. Relaxed: the holders' count orders those writes.
  std::atomic<const LaunchOrder*> first_order_{nullptr};
  DeviceCache& cache_;
};

// A GPU's stream-ordered caching allocator. cuMemFree waits for the whole device, and so for any
// collective whose peers are late. Freed blocks are therefore cached, and a steady loop returns
// none to the driver. The cache is trimmed to its limit when an allocation misses, and when the GPU
// has had no collective for a while. Thread-safe.
class DeviceCache {
 public:
  explicit DeviceCache(Gpu& gpu) : gpu_(gpu) {}

  // Memory for work on `stream`, which already follows `follows`. Needs a Gpu::Scope.
  absl::StatusOr<std::shared_ptr<Allocation>> allocate(int64_t bytes, CUstream stream,
                                                       StreamPoint follows, bool capturing);
  std::shared_ptr<Allocation> adopt(const void* data, std::function<void()> release);
  void take_back(DeviceBlock block);
  // Leaks memory for which there is no longer a way to tell when the device has finished.
  void keep_for_ever(std::shared_ptr<Allocation> allocation);
  // Returns borrowed blocks to their owners once all streams have finished with them. Runs the
  // user's deleters.
  void sweep();

  // Counts a resident of the stream. Calls no CUDA.
  std::shared_ptr<HomeStream> join(CUstream stream);
  // Null if the stream has no residents.
  std::shared_ptr<HomeStream> home_of(CUstream stream);
  // For a resident that is being destroyed. Returns true if that stands for a fence on `block`,
  // which may be null.
  bool leave(std::shared_ptr<HomeStream> home, DeviceBlock* block);
  // How many blocks have been released with no fence. Acquires their streams' earlier work.
  uint64_t releases() const { return releases_.load(std::memory_order_acquire); }

  void note_collective_launched() { in_flight_.fetch_add(1, std::memory_order_relaxed); }
  void note_collective_over() { in_flight_.fetch_sub(1, std::memory_order_relaxed); }
  // Whether a miss found the cache over its limit while collectives were in flight.
  bool trim_is_due() const { return trim_due_.load(std::memory_order_relaxed); }
  void forgo_trim() { trim_due_.store(false, std::memory_order_relaxed); }
  // Frees blocks until `room` more bytes would fit in the limit. Returns false if collectives in
  // flight prevent freeing.
  bool trim(int64_t room = 0);
  // Frees blocks down to `bytes`, after waiting for the streams that still use them.
  void shrink_to(int64_t bytes);

  DeviceMemoryStats stats();
  void set_limit(int64_t bytes);

 private:
  // A size, and a home stream or else 0.
  using Key = std::pair<int64_t, uintptr_t>;

  // The four functions below need the mutex.
  bool fence(HomeStream& home);
  bool has_all_fences(DeviceBlock& block);
  bool is_clear(DeviceBlock& block, const StreamPoint* follows);
  std::optional<DeviceBlock> take_from(std::deque<DeviceBlock>& alike, const StreamPoint* follows,
                                       bool any);

  // The two functions below take the mutex.
  std::optional<DeviceBlock> take_cached(int64_t bytes, const StreamPoint* follows, bool any);
  std::vector<DeviceBlock> take_excess(int64_t bytes);

  Gpu& gpu_;
  std::mutex mutex_;
  // Free blocks. The latest is at the back, and a search rotates the others there.
  std::map<Key, std::deque<DeviceBlock>> cached_;
  // Those that have residents.
  std::map<CUstream, std::shared_ptr<HomeStream>> homes_;
  // Written under the mutex.
  std::atomic<uint64_t> releases_{0};
  int64_t cached_bytes_ = 0;
  int64_t limit_ = int64_t{2} << 30;
  std::vector<DeviceBlock> foreign_;
  std::vector<std::shared_ptr<Allocation>> lost_;
  // Both relaxed: they only decide when to free.
  std::atomic<int> in_flight_{0};
  std::atomic<bool> trim_due_{false};
};

}  // namespace funcol::detail::nccl
