#include "nccl/device_cache.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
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

absl::StatusOr<std::shared_ptr<Allocation>> DeviceCache::allocate(int64_t bytes, CUstream stream,
                                                                  CUstream follows,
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
  auto allocation = std::make_shared<Allocation>(*this, *std::move(block));
  for (const EventRef& fence : allocation->block.fences) {
    FUNCOL_RETURN_IF_ERROR(fence->block(stream));
  }
  allocation->block.fences.clear();
  return allocation;
}

std::shared_ptr<Allocation> DeviceCache::adopt(const void* data, std::function<void()> release) {
  DeviceBlock block;
  block.data = static_cast<std::byte*>(const_cast<void*>(data));
  block.release = release ? std::move(release) : [] {};
  return std::make_shared<Allocation>(*this, std::move(block));
}

void DeviceCache::take_back(DeviceBlock block) {
  if (gpu_.inherited()) return;
  const std::lock_guard lock(mutex_);
  if (block.release) {
    foreign_.push_back(std::move(block));
  } else {
    cached_bytes_ += block.bytes;
    cached_[block.bytes].push_back(std::move(block));
  }
}

void DeviceCache::keep_for_ever(std::shared_ptr<Allocation> allocation) {
  const std::lock_guard lock(mutex_);
  lost_.push_back(std::move(allocation));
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

// Drops the fences that have passed. Returns true if no fence remains, except on `ignored`.
bool DeviceCache::is_clear(DeviceBlock& block, const CUstream* ignored) {
  if (block.needs_default_fence) {
    if (!gpu_.is_capturing(nullptr).ok()) return false;
    const absl::StatusOr<EventRef> fence = gpu_.record(nullptr);
    if (!fence.ok()) return false;
    block.fences.push_back(*fence);
    block.needs_default_fence = false;
  }
  bool clear = true;
  const auto passed = [&](const EventRef& fence) {
    if (ignored != nullptr && fence->stream == *ignored) return false;
    const bool over = fence->passed().value_or(false);
    clear &= over;
    return over;
  };
  block.fences.erase(std::remove_if(block.fences.begin(), block.fences.end(), passed),
                     block.fences.end());
  return clear;
}

// Unless `any` is set, skips blocks that would make the new stream wait for an unrelated stream.
std::optional<DeviceBlock> DeviceCache::take_cached(int64_t bytes, const CUstream* follows,
                                                    bool any) {
  constexpr size_t kMostTried = 8;
  const std::lock_guard lock(mutex_);
  std::deque<DeviceBlock>& alike = cached_[bytes];
  // Try the newest first, so that a loop keeps reusing one block and its events.
  if (alike.size() > 1) {
    alike.push_front(std::move(alike.back()));
    alike.pop_back();
  }
  for (size_t tried = 0; tried < std::min(kMostTried, alike.size()); ++tried) {
    DeviceBlock block = std::move(alike.front());
    alike.pop_front();
    if (is_clear(block, follows) || (any && !block.needs_default_fence)) {
      cached_bytes_ -= bytes;
      return block;
    }
    alike.push_back(std::move(block));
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
  for (const bool any : {false, true}) {
    for (auto size = cached_.rbegin(); size != cached_.rend(); ++size) {
      std::deque<DeviceBlock>& alike = size->second;
      for (auto block = alike.begin(); block != alike.end() && cached_bytes_ > bytes;) {
        if (is_clear(*block, nullptr) || (any && !block->needs_default_fence)) {
          cached_bytes_ -= block->bytes;
          taken.push_back(std::move(*block));
          block = alike.erase(block);
        } else {
          ++block;
        }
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
