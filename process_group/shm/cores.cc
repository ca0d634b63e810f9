#include "shm/cores.h"

#include <fstream>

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

std::optional<double> core_quota() {
  double quota = 0;
  double period = 0;
  // With no limit, version 2 says "max" and version 1 says -1.
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

bool is_crowded(absl::Span<const cpu_set_t> cores_of_ranks, int rank, std::optional<double> quota) {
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
