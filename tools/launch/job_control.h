#pragma once

#include <sys/resource.h>

#include <vector>

#include "base/file_descriptor.h"
#include "launch/launcher.h"
#include "launch/rank_start.h"
#include "launch/supervisor.h"

namespace funcol::tools {

// The launcher's or the supervisor's ends of what connects the two.
struct JobEnds {
  detail::FileDescriptor socket;
  // For each of this node's ranks.
  std::vector<OutputPipes> pipes;
};

// What the launcher's supervisor does. It waits for the first Order, starts the ranks, restarts
// those that fail while it may, and ends the job when a rank fails for good, a stop signal comes or
// the launcher dies. The ranks get `open_files`, the limit that the launcher had before it raised
// its own.
void control_job(Supervisor& supervisor, const LaunchOptions& options, const rlimit& open_files,
                 JobEnds ends);

}  // namespace funcol::tools
