#include "bench/memory_use.h"

#include <array>
#include <limits>

#include "base/status.h"
#include "funcol/process_group/allocator.h"

namespace funcol::tools::bench {

// A heap that starts with an empty cache and gives nothing back still has every block that it has
// handed out, in use or cached. So the heap's final size bounds even the briefest peak.
absl::StatusOr<MemoryUse> measure_memory(
    const ProcessGroup& world, bool threads,
    absl::FunctionRef<absl::StatusOr<std::vector<Tensor>>()> work) {
  const bool reads_heap = !threads || world.rank() == 0;
  FUNCOL_RETURN_IF_ERROR(world.barrier().wait());
  const HostMemoryStats before = host_memory_stats();
  if (reads_heap) {
    set_host_cache_limit(0);
    set_host_cache_limit(std::numeric_limits<int64_t>::max());
  }
  absl::Status status = world.barrier().wait();
  const absl::StatusOr<std::vector<Tensor>> kept = status.ok() ? work() : status;
  status = kept.ok() ? world.barrier().wait() : kept.status();
  const HostMemoryStats after = host_memory_stats();
  std::array<int64_t, 2> totals = {};
  if (reads_heap) {
    const int64_t held = after.bytes_in_use - before.bytes_in_use;
    totals = {held + after.bytes_cached, held};
    set_host_cache_limit(before.cache_limit);
  }
  FUNCOL_RETURN_IF_ERROR(status);
  FUNCOL_RETURN_IF_ERROR(
      world.all_reduce(as_buffer(totals), as_buffer(totals), ReduceOp::kSum).wait());
  return MemoryUse{totals[0], totals[1]};
}

}  // namespace funcol::tools::bench
