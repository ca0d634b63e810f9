// Gives each of a node's ranks its variables, streams and limits, and runs the job's program.
#pragma once

#include <sys/resource.h>

#include <optional>
#include <vector>

#include "base/file_descriptor.h"
#include "launch/launcher.h"
#include "launch/messages.h"
#include "launch/supervisor.h"

namespace funcol::tools {

// One end of each of a rank's two pipes; neither is valid if the rank inherits the launcher's.
struct OutputPipes {
  detail::FileDescriptor out;
  detail::FileDescriptor err;
};

// The ranks take over `outputs`. Waits until each rank runs the job's program, or else says why the
// first rank that fails does not.
std::optional<Report> start_ranks(Supervisor& supervisor, const LaunchOptions& options,
                                  const rlimit& open_files, const NodeShare& share,
                                  std::vector<OutputPipes> outputs);

}  // namespace funcol::tools
