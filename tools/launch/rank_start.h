// Gives each of a node's ranks its variables, streams and limits, and runs the job's program.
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

// Leaves errno set if it fails.
bool open_output_pipes(OutputPipes& read_ends, OutputPipes& write_ends);

struct RankStart {
  int rank = 0;
  // How often the rank has been restarted, including this time.
  int restarts = 0;
  OutputPipes output;
  // The launcher's.
  pid_t process_group = 0;
  CoreShare cores;
};

// Waits until the rank runs the job's program, or else says why it does not.
std::optional<Report> start_rank(Supervisor& supervisor, const LaunchOptions& options,
                                 const rlimit& open_files, const NodeShare& share,
                                 const RankStart& start);

}  // namespace funcol::tools
