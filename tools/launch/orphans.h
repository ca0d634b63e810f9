// Finds the processes that a rank or a supervisor has left behind. This process has adopted them,
// so only the variables that they were started with still show whose they are.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>

namespace funcol::tools {

// Selects those of this process's descendants that have these marks, and their descendants.
struct Orphans {
  // Their FUNCOL_NODE_ID.
  std::string node_id;
  // Their FUNCOL_LAUNCHED_RANK is one of these, or is anything if there are none.
  std::set<std::string> ranks = {};
  // These processes and their descendants are not looked at.
  std::set<pid_t> spared = {};

  bool exist() const;
  // Sends SIGKILL until all have ended, for 2 s at most. Reaps none.
  void kill_all() const;
};

}  // namespace funcol::tools
