#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <csignal>
#include <cstdint>
#include <variant>

#include "base/file_descriptor.h"
#include "launch/channel.h"
#include "launch/launcher.h"

namespace funcol::tools {

inline constexpr char kStoreHost[] = "127.0.0.1";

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
  int store_port = 0;
  uint64_t job_id = 0;
};

// The new process once it runs the program, or else the report of why it does not. The caller must
// have a single thread, and the rank is killed if that ends.
std::variant<pid_t, Report> start_rank(const RankSetup& setup, int rank, const OutputPipes& output);

}  // namespace funcol::tools
