#pragma once

#include <sys/resource.h>

#include <optional>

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

struct RankSetup {
  const LaunchOptions& options;
  // The limit that the launcher had before it raised its own. Ranks get it back.
  const rlimit& open_files;
  const Order& start;
};

// Starts a rank and waits until it runs the job's program, or else says why it does not. `rank` is
// the rank in the world.
std::optional<Report> start_program(Supervisor& supervisor, const RankSetup& setup, int rank,
                                    const OutputPipes& output);

}  // namespace funcol::tools
