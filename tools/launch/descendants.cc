#include "launch/descendants.h"

#include <absl/strings/numbers.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <system_error>

namespace funcol::tools {
namespace {

namespace fs = std::filesystem;

// The file reads "pid (name) state parent ...", where the name may hold any character.
std::optional<pid_t> parent_of(const fs::path& process) {
  std::ostringstream content;
  content << std::ifstream(process / "stat").rdbuf();
  const std::string stat = content.str();
  const size_t name_end = stat.rfind(')');
  if (name_end == std::string::npos) return std::nullopt;
  std::istringstream fields(stat.substr(name_end + 1));
  char state = 0;
  pid_t parent = 0;
  if (!(fields >> state >> parent)) return std::nullopt;
  return parent;
}

std::map<pid_t, std::vector<pid_t>> children_by_parent() {
  std::map<pid_t, std::vector<pid_t>> children;
  std::error_code error;
  if (fs::read_symlink("/proc/self", error) != std::to_string(getpid())) return children;
  for (fs::directory_iterator entry("/proc", error), end; entry != end; entry.increment(error)) {
    pid_t pid = 0;
    if (!absl::SimpleAtoi(entry->path().filename().string(), &pid)) continue;
    if (const std::optional<pid_t> parent = parent_of(*entry)) children[*parent].push_back(pid);
  }
  return children;
}

}  // namespace

std::vector<pid_t> find_descendants() {
  std::map<pid_t, std::vector<pid_t>> children = children_by_parent();
  std::vector<pid_t> family = {getpid()};
  for (size_t index = 0; index < family.size(); ++index) {
    if (const auto found = children.extract(family[index])) {
      family.insert(family.end(), found.mapped().begin(), found.mapped().end());
    }
  }
  family.erase(family.begin());
  return family;
}

}  // namespace funcol::tools
