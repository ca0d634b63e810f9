#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <csignal>
#include <variant>

#include "base/file_descriptor.h"
#include "launch/channel.h"
#include "launch/launcher.h"

namespace funcol::tools {

// One end of each of a rank's two pipes; neither is valid if the rank inherits the launcher's.
struct OutputPipes {
  detail::FileDescriptor out;
  detail::FileDescriptor err;
};

// What the launcher was started with and has since changed for its own needs. Ranks get it back.
struct InheritedState {
  sigset_t signal_mask;
  rlimit open_files;
};

struct RankSetup {
  const LaunchOptions& options;
  const InheritedState& inherited;
  const Order& start;
};

// The new process once it runs the program, or else the report of why it does not. The caller must
// have a single thread, and the rank is killed if that ends. `rank` is the one in the world.
std::variant<pid_t, Report> start_rank(const RankSetup& setup, int rank, const OutputPipes& output);

}  // namespace funcol::tools
