#pragma once

namespace funcol::detail {

// Starts taking a cache line from the other cores.
inline void prefetch_to_write(const void* address) {
#if defined(__x86_64__)
  // The builtin gives this only for newer processors, though every x86-64 that Linux runs on takes
  // it.
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace funcol::detail
