#include "census.h"

#include <absl/time/clock.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <string>

#include "base/deadline.h"
#include "base/status.h"
#include "support/checks.h"

namespace funcol::test {
namespace {

bool names_heap(const std::string& path) { return path.find("funcol-heap") != std::string::npos; }

std::string describe(const Census& census) {
  return detail::text(census.descriptors, " descriptors, ", census.threads, " threads, ",
                      census.other_heaps, " other heaps and ", census.shared_bytes,
                      " shared bytes");
}

}  // namespace

Census Census::take() {
  Census census;
  bool has_heap = false;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    const bool own_heap = !has_heap && names_heap(std::filesystem::read_symlink(entry, closed));
    has_heap = has_heap || own_heap;
    census.descriptors += own_heap ? 0 : 1;
  }
  census.threads = std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  std::set<std::string> heaps;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line); ++census.all_mappings) {
    std::string inode;
    std::istringstream(line) >> inode >> inode >> inode >> inode >> inode;
    if (names_heap(line)) heaps.insert(inode);
  }
  census.other_heaps = static_cast<int>(heaps.size()) - (has_heap ? 1 : 0);
  census.shared_bytes = host_memory_stats().bytes_in_use;
  return census;
}

void expect_nothing_leaked(const Census& before) {
  const detail::Deadline deadline(absl::Seconds(20));
  for (std::string now; (now = describe(Census::take())) != describe(before);) {
    expect(!deadline.passed(), detail::text(describe(before), ", but has ", now));
    absl::SleepFor(absl::Milliseconds(2));
  }
}

}  // namespace funcol::test
