#include "base/cgroup.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <vector>

#include "base/status.h"
#include "base/text_file.h"

namespace funcol::detail {
namespace {

// Version 1 writes "no limit" as the largest int64, rounded down to a page.
constexpr uint64_t kUnlimitedBytes = uint64_t{1} << 62;

using PathParts = std::vector<std::string>;

// A process's place in the hierarchy that has some controller.
struct Cgroup {
  int version = 2;
  PathParts path;
};

PathParts split_path(const std::string& path) {
  return absl::StrSplit(path, '/', absl::SkipEmpty());
}

bool is_in_list(const std::string& commas, const std::string& name) {
  const std::vector<std::string> names = absl::StrSplit(commas, ',');
  return std::ranges::find(names, name) != names.end();
}

// Lines are "4:cpu,cpuacct:/path" for version 1 and "0::/path" for version 2. Where both versions
// are mounted, version 2 has only the controllers that version 1 lacks.
std::optional<Cgroup> own_cgroup(const std::string& root, const std::string& controller) {
  std::optional<Cgroup> unified;
  std::ifstream file = open_text_file(text(root, "/proc/self/cgroup"));
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (is_in_list(fields[1], controller)) return Cgroup{1, split_path(fields[2])};
    if (fields[0] == "0") unified = Cgroup{2, split_path(fields[2])};
  }
  return unified;
}

// Maps each mount point of the hierarchy to the cgroup at its root. A container often sees only its
// own cgroup. Lines are
// "id parent device CGROUP POINT options [tags...] - TYPE source CONTROLLERS".
std::map<std::string, PathParts> cgroup_mounts(const std::string& root, int version,
                                               const std::string& controller) {
  std::map<std::string, PathParts> mounts;
  std::ifstream file = open_text_file(text(root, "/proc/self/mountinfo"));
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 4) continue;
    const bool wanted = version == 2 ? dash[1] == "cgroup2"
                                     : dash[1] == "cgroup" && is_in_list(dash[3], controller);
    // The kernel writes a space in a path as \040.
    std::string shown;
    std::string point;
    if (!wanted || !absl::CUnescape(fields[3], &shown) || !absl::CUnescape(fields[4], &point)) {
      continue;
    }
    // A later mount hides an earlier one at the same point.
    mounts[point] = split_path(shown);
  }
  return mounts;
}

// The folders of a cgroup and its visible ancestors.
struct CgroupFolders {
  int version = 2;
  // Outermost first.
  std::vector<std::string> paths;
};

CgroupFolders find_cgroup_folders(const std::string& root, const std::string& controller) {
  const std::optional<Cgroup> own = own_cgroup(root, controller);
  if (!own) return {};
  CgroupFolders folders{own->version, {}};
  for (const auto& [point, shown] : cgroup_mounts(root, own->version, controller)) {
    const auto [unmatched, below] = std::ranges::mismatch(shown, own->path);
    // ".." leads out of the process's cgroup namespace, and so out of the mount.
    if (unmatched != shown.end() || std::count(below, own->path.end(), "..") != 0) continue;
    std::vector<std::string> paths = {root + point};
    for (auto part = below; part != own->path.end(); ++part) {
      paths.push_back(text(paths.back(), '/', *part));
    }
    if (paths.size() > folders.paths.size()) folders.paths = std::move(paths);
  }
  return folders;
}

// The word at `index` in a file. Empty for "max" and -1, which stand for no limit.
std::optional<uint64_t> read_cgroup_number(const std::string& path, int index = 0) {
  std::ifstream file = open_text_file(path);
  std::string word;
  for (int passed = 0; passed <= index; ++passed) file >> word;
  uint64_t number = 0;
  if (!file || !absl::SimpleAtoi(word, &number)) return std::nullopt;
  return number;
}

std::map<std::string, uint64_t> read_memory_statistics(const std::string& folder) {
  std::map<std::string, uint64_t> statistics;
  std::ifstream file = open_text_file(folder + "/memory.stat");
  uint64_t bytes = 0;
  for (std::string name; file >> name >> bytes;) statistics[name] = bytes;
  return statistics;
}

template <class Number>
void tighten(std::optional<Number>& tightest, Number limit) {
  tightest = std::min(limit, tightest.value_or(limit));
}

}  // namespace

CgroupMemory cgroup_memory(const std::string& root) {
  CgroupMemory tightest;
  const auto [version, folders] = find_cgroup_folders(root, "memory");
  for (const std::string& folder : folders) {
    const auto read = [&](const char* name) { return read_cgroup_number(folder + name); };
    std::map<std::string, uint64_t> stats = read_memory_statistics(folder);
    uint64_t limit =
        read(version == 1 ? "/memory.limit_in_bytes" : "/memory.max").value_or(kUnlimitedBytes);
    // Version 1 also gives the tightest limit among ancestors that a container cannot see.
    if (stats.contains("hierarchical_memory_limit")) limit = stats["hierarchical_memory_limit"];
    if (limit >= kUnlimitedBytes) continue;
    const uint64_t charged =
        read(version == 1 ? "/memory.usage_in_bytes" : "/memory.current").value_or(0);
    // The kernel drops caches before it kills a process.
    const uint64_t caches =
        version == 1 ? stats["total_active_file"] + stats["total_inactive_file"]
                     : stats["active_file"] + stats["inactive_file"] + stats["slab_reclaimable"];
    const uint64_t used = charged - std::min(charged, caches);
    tighten(tightest.limit, limit);
    tighten(tightest.available, limit - std::min(limit, used));
  }
  return tightest;
}

std::optional<double> cgroup_cpu_quota(const std::string& root) {
  const auto [version, folders] = find_cgroup_folders(root, "cpu");
  std::optional<double> tightest;
  for (const std::string& folder : folders) {
    const auto quota =
        read_cgroup_number(folder + (version == 1 ? "/cpu.cfs_quota_us" : "/cpu.max"));
    const auto period = version == 1 ? read_cgroup_number(folder + "/cpu.cfs_period_us")
                                     : read_cgroup_number(folder + "/cpu.max", 1);
    if (quota.value_or(0) == 0 || period.value_or(0) == 0) continue;
    tighten(tightest, static_cast<double>(*quota) / static_cast<double>(*period));
  }
  return tightest;
}

}  // namespace funcol::detail
