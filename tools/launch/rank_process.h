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

// Starts this node's ranks, which take over `outputs`, and waits until each runs the job's program.
// Stops at the first rank that does not, and says why. The ranks get `open_files`, the limit that
// the launcher had before it raised its own.
std::optional<Report> start_programs(Supervisor& supervisor, const LaunchOptions& options,
                                     const rlimit& open_files, const NodeShare& share,
                                     std::vector<OutputPipes> outputs);

}  // namespace funcol::tools
