#include "nccl/device_cache.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/small_blocks.h"
#include "base/status.h"
#include "runtime/callback_scope.h"

namespace funcol::detail::nccl {
namespace {

// Eight size classes for each doubling.
int64_t size_class(int64_t bytes) {
  constexpr int64_t kSmallest = 512;
  const auto grain = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  return round_up(bytes, std::max(grain, kSmallest));
}

}  // namespace

Allocation::~Allocation() { cache_.take_back(std::move(block)); }

bool Allocation::note_launch(const std::shared_ptr<const LaunchOrder>& order, uint64_t launch) {
  if (block.release) return false;
  const LaunchOrder* first = first_order_.load(std::memory_order_relaxed);
  if (first != order.get() &&
      (first != nullptr ||
       !first_order_.compare_exchange_strong(first, order.get(), std::memory_order_relaxed))) {
    return false;
  }
  if (block.order != order) block.order = order;
  block.last_launch = launch;
  return true;
}

absl::StatusOr<std::shared_ptr<Allocation>> DeviceCache::allocate(int64_t bytes, CUstream stream,
                                                                  StreamPoint follows,
                                                                  bool capturing) {
  const auto too_much = [&] {
    return text("cannot allocate ", bytes, " bytes on ", gpu_.device());
  };
  if (bytes > INT64_MAX / 2) return absl::ResourceExhaustedError(too_much());
  const int64_t size = size_class(bytes);
  // A captured stream cannot wait for an event from outside the capture.
  std::optional<DeviceBlock> block = take_cached(size, capturing ? nullptr : &follows, false);
  if (!block) {
    if (!capturing && !trim(size)) trim_due_.store(true, std::memory_order_relaxed);
    CUdeviceptr made = 0;
    CUresult result = gpu_.cuda().cuMemAlloc(&made, size);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && !capturing) {
      block = take_cached(size, nullptr, true);
      if (!block) {
        shrink_to(0);
        result = gpu_.cuda().cuMemAlloc(&made, size);
      }
    }
    if (!block) {
      if (result != CUDA_SUCCESS) return gpu_.cuda().failure(result, too_much());
      block.emplace();
      block->data = reinterpret_cast<std::byte*>(made);  // NOLINT(performance-no-int-to-ptr)
      block->bytes = size;
    }
  }
  auto allocation = make_small_shared<Allocation>(*this, *std::move(block));
  for (const EventRef& fence : allocation->block.fences) {
    FUNCOL_RETURN_IF_ERROR(fence->block(stream));
  }
  allocation->block.fences.clear();
  allocation->block.home = nullptr;
  return allocation;
}

std::shared_ptr<Allocation> DeviceCache::adopt(const void* data, std::function<void()> release) {
  DeviceBlock block;
  block.data = static_cast<std::byte*>(const_cast<void*>(data));
  block.release = release ? std::move(release) : [] {};
  return make_small_shared<Allocation>(*this, std::move(block));
}

void DeviceCache::take_back(DeviceBlock block) {
  if (gpu_.inherited()) return;
  const std::lock_guard lock(mutex_);
  if (block.release) {
    foreign_.push_back(std::move(block));
  } else {
    cached_bytes_ += block.bytes;
    CUstream home = block.home != nullptr ? block.home->stream : nullptr;
    cached_[{block.bytes, address(home)}].push_back(std::move(block));
  }
}

void DeviceCache::keep_for_ever(std::shared_ptr<Allocation> allocation) {
  const std::lock_guard lock(mutex_);
  lost_.push_back(std::move(allocation));
}

std::shared_ptr<HomeStream> DeviceCache::join(CUstream stream) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<HomeStream>& home = homes_[stream];
  if (home == nullptr) {
    home = std::make_shared<HomeStream>();
    home->stream = stream;
  }
  ++home->residents;
  return home;
}

std::shared_ptr<HomeStream> DeviceCache::home_of(CUstream stream) {
  const std::lock_guard lock(mutex_);
  const auto found = homes_.find(stream);
  return found == homes_.end() ? nullptr : found->second;
}

bool DeviceCache::leave(std::shared_ptr<HomeStream> home, DeviceBlock* block) {
  const std::lock_guard lock(mutex_);
  if (home->residents == 1) {
    if (home->fenced < home->released) fence(*home);
    // The stream may now be destroyed, and another be given its handle.
    homes_.erase(home->stream);
  }
  if (--home->residents == 0 || block == nullptr) return false;
  block->released = home->released = releases() + 1;
  releases_.store(block->released, std::memory_order_release);
  block->home = std::move(home);
  return true;
}

bool DeviceCache::fence(HomeStream& home) {
  if (home.residents == 0) return false;
  const Gpu::Scope scope(gpu_);
  const auto may_capture = [&] { return gpu_.is_capturing(home.stream).value_or(true); };
  if (may_capture()) return false;
  absl::StatusOr<EventRef> recorded = gpu_.record(home.stream);
  // Another thread may have begun a capture meanwhile, which a query of the event would break.
  if (!recorded.ok() || may_capture()) return false;
  home.fence = *std::move(recorded);
  home.fenced = home.released;
  return true;
}

void DeviceCache::sweep() {
  if (!gpu_.usable()) return;
  const CallbackScope callbacks;
  std::vector<std::function<void()>> releases;
  {
    const std::lock_guard lock(mutex_);
    if (foreign_.empty()) return;
    const Gpu::Scope scope(gpu_);
    for (DeviceBlock& block : foreign_) {
      if (is_clear(block, nullptr)) releases.push_back(std::exchange(block.release, nullptr));
    }
    std::erase_if(foreign_, [](const DeviceBlock& block) { return !block.release; });
  }
  for (const std::function<void()>& release : releases) release();
}

// Records the fences that the block was released without.
bool DeviceCache::has_all_fences(DeviceBlock& block) {
  if (block.needs_default_fence) {
    if (!gpu_.is_capturing(nullptr).ok()) return false;
    const absl::StatusOr<EventRef> recorded = gpu_.record(nullptr);
    if (!recorded.ok()) return false;
    block.fences.push_back(*recorded);
    block.needs_default_fence = false;
  }
  if (block.home == nullptr) return true;
  if (block.home->fenced < block.released && !fence(*block.home)) return false;
  block.fences.push_back(std::exchange(block.home, nullptr)->fence);
  return true;
}

// Drops the fences that have passed. Returns true if no fence remains, except on the stream of
// `follows`.
bool DeviceCache::is_clear(DeviceBlock& block, const StreamPoint* follows) {
  const bool at_home = follows != nullptr && block.home != nullptr && block.home->residents > 0 &&
                       block.home->stream == follows->stream && !block.needs_default_fence;
  if (at_home ? block.released > follows->releases : !has_all_fences(block)) return false;
  bool clear = true;
  const auto passed = [&](const EventRef& event) {
    if (follows != nullptr && event->stream == follows->stream) return false;
    const bool over = event->passed().value_or(false);
    clear &= over;
    return over;
  };
  block.fences.erase(std::remove_if(block.fences.begin(), block.fences.end(), passed),
                     block.fences.end());
  return clear;
}

// Tries the newest first, so that a loop keeps reusing one block, and then the oldest.
std::optional<DeviceBlock> DeviceCache::take_from(std::deque<DeviceBlock>& alike,
                                                  const StreamPoint* follows, bool any) {
  constexpr size_t kMostTried = 8;
  for (size_t tried = 0; tried < std::min(kMostTried, alike.size()); ++tried) {
    DeviceBlock& next = alike.back();
    const bool in_order = follows != nullptr && follows->order == next.order.get();
    if ((in_order || !next.in_flight()) &&
        (is_clear(next, follows) || (any && has_all_fences(next)))) {
      std::optional<DeviceBlock> block = std::move(next);
      alike.pop_back();
      cached_bytes_ -= block->bytes;
      return block;
    }
    alike.push_back(std::move(alike.front()));
    alike.pop_front();
  }
  return std::nullopt;
}

// Unless `any` is set, skips blocks that would make the new stream wait for an unrelated stream.
std::optional<DeviceBlock> DeviceCache::take_cached(int64_t bytes, const StreamPoint* follows,
                                                    bool any) {
  const std::lock_guard lock(mutex_);
  const auto own =
      follows != nullptr ? cached_.find({bytes, address(follows->stream)}) : cached_.end();
  if (own != cached_.end()) {
    if (std::optional<DeviceBlock> block = take_from(own->second, follows, any)) return block;
  }
  for (auto other = cached_.lower_bound({bytes, 0});
       other != cached_.end() && other->first.first == bytes;) {
    if (other != own) {
      if (std::optional<DeviceBlock> block = take_from(other->second, follows, any)) return block;
    }
    const bool of_old_stream = other != own && other->first.second != 0 && other->second.empty();
    other = of_old_stream ? cached_.erase(other) : std::next(other);
  }
  return std::nullopt;
}

bool DeviceCache::trim(int64_t room) {
  const DeviceMemoryStats now = stats();
  const int64_t most = std::max<int64_t>(now.cache_limit - room, 0);
  if (now.bytes_cached <= most) return true;
  if (in_flight_.load(std::memory_order_relaxed) > 0) return false;
  shrink_to(most);
  return true;
}

void DeviceCache::shrink_to(int64_t bytes) {
  const Gpu::Scope scope(gpu_);
  for (const DeviceBlock& block : take_excess(bytes)) {
    for (const EventRef& fence : block.fences) {
      while (!fence->passed().value_or(true)) absl::SleepFor(absl::Microseconds(50));
    }
    gpu_.cuda().cuMemFree(address(block.data));
  }
}

// Takes the largest blocks first, and idle blocks before blocks that a stream still uses.
std::vector<DeviceBlock> DeviceCache::take_excess(int64_t bytes) {
  std::vector<DeviceBlock> taken;
  const std::lock_guard lock(mutex_);
  // A stream whose last resident went during a capture has no fence, and cuMemFree waits for it.
  const auto may_free = [](const DeviceBlock& block) {
    return !block.needs_default_fence && (block.home == nullptr || block.home->residents == 0);
  };
  for (const bool any : {false, true}) {
    for (auto size = cached_.rbegin(); size != cached_.rend(); ++size) {
      std::deque<DeviceBlock>& alike = size->second;
      for (auto block = alike.begin(); block != alike.end() && cached_bytes_ > bytes;) {
        const bool in_flight = block->in_flight();
        if (in_flight ? !block->order->lost.load(std::memory_order_acquire)
                      : !is_clear(*block, nullptr) && !(any && may_free(*block))) {
          ++block;
          continue;
        }
        cached_bytes_ -= block->bytes;
        // A block whose order is lost may be in use for ever, and is leaked.
        if (!in_flight) taken.push_back(std::move(*block));
        block = alike.erase(block);
      }
    }
  }
  return taken;
}

DeviceMemoryStats DeviceCache::stats() {
  const std::lock_guard lock(mutex_);
  return {cached_bytes_, limit_};
}

void DeviceCache::set_limit(int64_t bytes) {
  {
    const std::lock_guard lock(mutex_);
    limit_ = bytes;
  }
  shrink_to(bytes);
}

}  // namespace funcol::detail::nccl

namespace funcol {

absl::StatusOr<DeviceMemoryStats> device_memory_stats(Device device) {
  FUNCOL_ASSIGN_OR_RETURN(const detail::nccl::Gpu* gpu, detail::nccl::Gpu::get(device));
  return gpu->cache().stats();
}

absl::Status set_device_cache_limit(Device device, int64_t bytes) {
  if (bytes < 0) return detail::invalid("a cache's limit cannot be ", bytes, " bytes");
  FUNCOL_ASSIGN_OR_RETURN(const detail::nccl::Gpu* gpu, detail::nccl::Gpu::get(device));
  gpu->cache().set_limit(bytes);
  return absl::OkStatus();
}

absl::Status release_device_cache(Device device) {
  FUNCOL_ASSIGN_OR_RETURN(const detail::nccl::Gpu* gpu, detail::nccl::Gpu::get(device));
  gpu->cache().shrink_to(0);
  return absl::OkStatus();
}

}  // namespace funcol
