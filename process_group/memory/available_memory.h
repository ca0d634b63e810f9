// How much memory this process can have, on its machine and in its cgroup. Swap is included.
#pragma once

#include <cstdint>

namespace funcol::detail {

// In bytes, as it was at the first call.
uint64_t total_memory();

// The bytes that it could take now before the kernel ends some process. This reads several files.
uint64_t available_memory();

}  // namespace funcol::detail
