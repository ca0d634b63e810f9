#include "launch/descendants.h"

#include <absl/strings/numbers.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
#include <system_error>

#include "base/processes.h"

namespace funcol::tools {

std::vector<pid_t> find_descendants(const std::vector<pid_t>& excluded) {
  namespace fs = std::filesystem;
  // A process with no child need not read all of /proc.
  if (siginfo_t info; waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return {};
  std::error_code error;
  if (fs::read_symlink("/proc/self", error) != std::to_string(getpid())) return {};
  std::map<pid_t, std::vector<pid_t>> children;
  for (fs::directory_iterator entry("/proc", error), end; entry != end; entry.increment(error)) {
    pid_t pid = 0;
    if (!absl::SimpleAtoi(entry->path().filename().string(), &pid)) continue;
    if (std::ranges::count(excluded, pid) == 0) children[detail::parent_of(pid)].push_back(pid);
  }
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
