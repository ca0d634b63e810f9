// Divides a node's cores among its ranks.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace funcol::tools {

enum class Binding {
  kNone,
  // Each rank runs on cores of its own.
  kCores,
  // Each rank runs anywhere on the NUMA nodes that its cores would be on.
  kNuma,
};

// A physical core, with the numbers of its hardware threads.
struct Core {
  int numa_node = 0;
  std::vector<int> cpus;
};

// The cores of `cpus`, in the order of their NUMA nodes. `root` is put before /sys, so that a test
// can supply its own files.
std::vector<Core> cores_of(const std::vector<int>& cpus, const std::string& root = "");

// The CPUs on which this thread may run.
std::vector<int> allowed_cpus();
// Leaves errno set if it fails.
bool restrict_to_cpus(const std::vector<int>& cpus);

struct CoreShare {
  // The same for all ranks, so that they also sum in the same order.
  int threads = 1;
  // Empty if the rank is not bound.
  std::vector<int> cpus;
};

// A share for each rank. `quota` is a cgroup's limit, in cores' worth of time.
std::vector<CoreShare> share_cores(const std::vector<Core>& cores, std::optional<double> quota,
                                   int ranks, Binding binding);

}  // namespace funcol::tools
