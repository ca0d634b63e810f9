// The limits of this process's control group (cgroup), version 1 or 2.
//
// A cgroup is bound by its ancestors' limits too, so each function gives the tightest that this
// process can see, or nothing if there is none. Each call reads /proc and /sys afresh. `root` is
// put before every path, so that a test can supply a folder of its own files.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace funcol::detail {

// In bytes, not counting swap. All processes in the cgroup that has the limit share it.
std::optional<uint64_t> cgroup_memory_limit(const std::string& root = "");

// What those processes leave of it now. Caches that the kernel can drop count as available.
std::optional<uint64_t> cgroup_available_memory(const std::string& root = "");

// In cores' worth of time.
std::optional<double> cgroup_cpu_quota(const std::string& root = "");

}  // namespace funcol::detail
