#pragma once

#include <string>
#include <vector>

#include "workload/job/job.h"

namespace funcol::tools {

// At this many broken lines, over all files, replay stops reading and runs no case.
inline constexpr int kMaxBrokenLines = 100;

struct ReplayOptions {
  std::vector<std::string> files;
  bool json = false;
};

// Runs the files' cases, reports on standard output, and gives the exit status.
int replay(const ReplayOptions& options, Job& job);

}  // namespace funcol::tools
