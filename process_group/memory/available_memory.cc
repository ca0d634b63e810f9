#include "memory/available_memory.h"

#include <sys/sysinfo.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

#include "base/cgroup.h"
#include "base/text_file.h"

namespace funcol::detail {
namespace {

constexpr uint64_t kUnknownBytes = uint64_t{1} << 62;

// Unlike sysinfo's free memory, MemAvailable counts the caches that the kernel can drop.
uint64_t available_on_machine() {
  std::ifstream file = open_text_file("/proc/meminfo");
  uint64_t kibibytes = 0;
  for (std::string name; file >> name >> kibibytes;) {
    if (name == "MemAvailable:") return kibibytes << 10;
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return kUnknownBytes;
}

}  // namespace

uint64_t total_memory() {
  static const uint64_t bytes = [] {
    struct sysinfo machine{};
    sysinfo(&machine);
    const uint64_t memory = uint64_t{machine.totalram} * machine.mem_unit;
    return std::min(memory, cgroup_memory().limit.value_or(memory)) +
           uint64_t{machine.totalswap} * machine.mem_unit;
  }();
  return bytes;
}

uint64_t available_memory() {
  struct sysinfo machine{};
  sysinfo(&machine);
  return std::min(available_on_machine(), cgroup_memory().available.value_or(kUnknownBytes)) +
         uint64_t{machine.freeswap} * machine.mem_unit;
}

}  // namespace funcol::detail
