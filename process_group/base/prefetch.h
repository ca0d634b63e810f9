#pragma once

#include <cstddef>
#include <cstdint>

namespace funcol::detail {

// Prefetches the cache line `distance` bytes past `address`, which need not be mapped. The line
// goes to the L2 cache, which allows many more outstanding loads than L1.
inline void prefetch_beyond(const std::byte* address, int64_t distance) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside every object.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + distance),
                     0, 1);
}

// How far ahead to prefetch among runs of `bytes` that are `stride` apart, or 0 for no prefetch. A
// run of a page or less ends before the hardware prefetcher gets going.
constexpr int64_t prefetch_distance(int64_t bytes, int64_t stride) {
  return bytes > 4096 ? 0 : 4 * stride;
}

inline void prefetch_later_run(const std::byte* run, int64_t bytes, int64_t stride) {
  const int64_t distance = prefetch_distance(bytes, stride);
  for (int64_t at = 0; distance != 0 && at < bytes; at += 64) prefetch_beyond(run + at, distance);
}

// Starts taking a cache line from the other cores.
inline void prefetch_to_write(const void* address) {
#if defined(__x86_64__)
  // The builtin emits prefetchw only for newer targets, though every x86-64 processor accepts it.
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

// For all the lines of an object, which is not empty.
inline void prefetch_to_write(const void* object, size_t bytes) {
  constexpr size_t kLine = 64;
  const auto* start = static_cast<const std::byte*>(object);
  for (size_t offset = 0; offset + 1 < bytes; offset += kLine) prefetch_to_write(start + offset);
  prefetch_to_write(start + bytes - 1);
}

}  // namespace funcol::detail
