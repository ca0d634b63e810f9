#pragma once

#include <cstddef>
#include <cstdint>

namespace funcol::detail {

// Starts reading the line `distance` bytes on, whether or not there is one. It goes to the
// second-level cache, which can have many more on their way than the first.
inline void prefetch_beyond(const std::byte* address, int64_t distance) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside every object.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + distance),
                     0, 1);
}

// How far to prefetch among runs of `bytes` that are `stride` apart; 0 for not at all. The
// processor's own prefetching has hardly begun on a page or less when it ends.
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
  // The builtin gives this only for newer processors, though every x86-64 takes it.
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace funcol::detail
