#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <vector>

#include "funcol/process_group/process_group.h"
#include "funcol/tensor.h"

namespace funcol::tools::bench {

// Bytes of funcol's host heaps, summed over the ranks. A block that ranks share counts once.
struct MemoryUse {
  // An upper bound on the bytes in use at any moment.
  int64_t peak = 0;
  // In use at the end.
  int64_t held = 0;
};

// Measures what `work` allocates, with the tensors that it returns still alive. Every rank calls
// this and gets the same figures. `threads` says that the ranks share one process, and so one heap.
absl::StatusOr<MemoryUse> measure_memory(
    const ProcessGroup& world, bool threads,
    absl::FunctionRef<absl::StatusOr<std::vector<Tensor>>()> work);

}  // namespace funcol::tools::bench
