// How much memory this process can have, on its machine and in its cgroup. Swap is included.
#pragma once

#include <cstdint>

namespace funcol::detail {

// In bytes. Measured once, at the first call.
uint64_t total_memory();

// The bytes that this process could take now without an OOM kill. Slow: reads several files.
uint64_t available_memory();

}  // namespace funcol::detail
