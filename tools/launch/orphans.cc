#include "launch/orphans.h"

#include <absl/time/clock.h>

#include <csignal>
#include <map>
#include <utility>
#include <vector>

#include "base/deadline.h"
#include "base/processes.h"
#include "launch/nodes.h"
#include "launch/supervisor.h"

namespace funcol::tools {
namespace {

constexpr absl::Duration kOrphanKillLimit = absl::Seconds(2);
constexpr absl::Duration kOrphanPause = absl::Milliseconds(2);

struct OrphanSearch {
  std::set<pid_t> found;
  // A process that is in exec, or is ending, shows no environment for a moment.
  bool unsure = false;
};

// `listed` has parents first.
OrphanSearch find_orphans(const Orphans& orphans, const std::vector<pid_t>& listed) {
  OrphanSearch search;
  std::set<pid_t> others;
  for (const pid_t pid : listed) {
    if (!detail::name_process(pid)) continue;
    std::map<std::string, std::string> environment = detail::first_environment_of(pid);
    const pid_t parent = detail::parent_of(pid);
    const bool known = !environment.empty() || others.contains(parent);
    search.unsure |= !known;
    const bool marked =
        environment[kNodeIdVariable] == orphans.node_id &&
        (orphans.ranks.empty() || orphans.ranks.contains(environment[kLaunchedRankVariable]));
    if (marked || search.found.contains(parent)) {
      search.found.insert(pid);
    } else if (known) {
      others.insert(pid);
    }
  }
  return search;
}

}  // namespace

bool Orphans::exist() const { return !find_orphans(*this, find_descendants(spared)).found.empty(); }

void Orphans::kill_all() const {
  const detail::Deadline deadline(kOrphanKillLimit);
  for (std::vector<pid_t> earlier; !deadline.passed(); absl::SleepFor(kOrphanPause)) {
    const std::vector<pid_t> listed = find_descendants(spared);
    const OrphanSearch search = find_orphans(*this, listed);
    // A process may fork and exit between being listed and being examined.
    bool settled = listed == std::exchange(earlier, listed) && !search.unsure;
    for (const pid_t pid : search.found) {
      if (kill(pid, SIGKILL) == 0) settled = false;
    }
    if (settled) return;
  }
}

}  // namespace funcol::tools
