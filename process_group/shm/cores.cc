#include "shm/cores.h"

namespace funcol::detail::shm {

cpu_set_t allowed_cores() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) {
    // The machine has more cores than the set has bits.
    for (int core = 0; core < CPU_SETSIZE; ++core) CPU_SET(core, &cores);
  }
  return cores;
}

bool is_oversubscribed(absl::Span<const cpu_set_t> cores_of_ranks, int rank,
                       std::optional<double> quota) {
  if (quota && *quota < static_cast<double>(cores_of_ranks.size())) return true;
  int rivals = 0;
  cpu_set_t contested;
  CPU_ZERO(&contested);
  for (const cpu_set_t& cores : cores_of_ranks) {
    cpu_set_t common;
    CPU_AND(&common, &cores, &cores_of_ranks[rank]);
    if (CPU_COUNT(&common) == 0) continue;
    ++rivals;
    CPU_OR(&contested, &contested, &cores);
  }
  return rivals > CPU_COUNT(&contested);
}

}  // namespace funcol::detail::shm
