#pragma once

#include <cstddef>
#include <cstdint>

namespace funcol::detail {

// Starts reading the run that is some way on from `run`, among runs `stride` apart, whether or not
// there is one. The processor's own prefetching has hardly begun on a page or less when it ends.
inline void prefetch_later_run(const std::byte* run, int64_t bytes, int64_t stride) {
  if (bytes > 4096) return;
  const uintptr_t later = reinterpret_cast<uintptr_t>(run) + (bytes > 1024 ? 1 : 2) * stride;
  for (int64_t at = 0; at < bytes; at += 64) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside every object.
    __builtin_prefetch(reinterpret_cast<const void*>(later + at));
  }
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
