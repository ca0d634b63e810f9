#include "launch/core_shares.h"

#include <absl/strings/numbers.h>
#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <system_error>
#include <utility>

#include "base/status.h"

namespace funcol::tools {
namespace {

// One cpu_set_t has only 1,024 CPUs, and Linux allows 8,192.
struct CpuMask {
  static constexpr int kCpus = 8192;
  cpu_set_t sets[kCpus / CPU_SETSIZE] = {};
};

// 0 on a kernel without NUMA, which lists no nodes.
int numa_node_in(const std::string& cpu_folder) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(cpu_folder, ignored)) {
    const std::string name = entry.path().filename();
    int node = 0;
    if (name.starts_with("node") && absl::SimpleAtoi(name.substr(4), &node)) return node;
  }
  return 0;
}

}  // namespace

std::vector<Core> cores_of(const std::vector<int>& cpus, const std::string& root) {
  // By NUMA node and first hardware thread.
  std::map<std::pair<int, int>, std::vector<int>> found;
  for (const int cpu : cpus) {
    const std::string folder = detail::text(root, "/sys/devices/system/cpu/cpu", cpu);
    int first = 0;
    if (!(std::ifstream(folder + "/topology/thread_siblings_list") >> first)) first = cpu;
    found[{numa_node_in(folder), first}].push_back(cpu);
  }
  std::vector<Core> cores;
  cores.reserve(found.size());
  for (auto& [key, threads] : found) cores.push_back({key.first, std::move(threads)});
  return cores;
}

std::vector<int> allowed_cpus() {
  CpuMask mask;
  sched_getaffinity(0, sizeof mask, mask.sets);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CpuMask::kCpus; ++cpu) {
    if (CPU_ISSET(cpu % CPU_SETSIZE, &mask.sets[cpu / CPU_SETSIZE])) cpus.push_back(cpu);
  }
  return cpus;
}

bool restrict_to_cpus(const std::vector<int>& cpus) {
  CpuMask mask;
  for (const int cpu : cpus) CPU_SET(cpu % CPU_SETSIZE, &mask.sets[cpu / CPU_SETSIZE]);
  return sched_setaffinity(0, sizeof mask, mask.sets) == 0;
}

std::vector<CoreShare> share_cores(const std::vector<Core>& cores, std::optional<double> quota,
                                   int ranks, Binding binding) {
  const auto count = static_cast<int>(cores.size());
  const double usable = std::min<double>(count, quota.value_or(count));
  std::vector<CoreShare> shares(ranks, {std::max(1, static_cast<int>(usable / ranks)), {}});
  if (binding == Binding::kNone || cores.empty()) return shares;
  for (int rank = 0; rank < ranks; ++rank) {
    // With more ranks than cores, neighbours share one.
    const int first = rank * count / ranks;
    const int last = std::max(first, (rank + 1) * count / ranks - 1);
    for (int index = 0; index < count; ++index) {
      const Core& core = cores[index];
      const bool is_own = binding == Binding::kCores ? first <= index && index <= last
                                                     : cores[first].numa_node <= core.numa_node &&
                                                           core.numa_node <= cores[last].numa_node;
      if (is_own)
        shares[rank].cpus.insert(shares[rank].cpus.end(), core.cpus.begin(), core.cpus.end());
    }
  }
  return shares;
}

}  // namespace funcol::tools
