// The limits of this process's control group (cgroup), version 1 or 2.
//
// A cgroup is also bound by its ancestors' limits, so each function returns the tightest limit that
// this process can see, if any. Each call reads /proc and /sys afresh. `root` is put before every
// path, so that a test can supply its own files.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace funcol::detail {

// In bytes, not counting swap. All processes in the limited cgroup share these amounts.
struct CgroupMemory {
  std::optional<uint64_t> limit;
  // Still free under the limit. Caches that the kernel can drop count as free.
  std::optional<uint64_t> available;
};

CgroupMemory cgroup_memory(const std::string& root = "");

// In cores' worth of time.
std::optional<double> cgroup_cpu_quota(const std::string& root = "");

}  // namespace funcol::detail
