#pragma once

#include <sys/resource.h>

#include <vector>

#include "base/file_descriptor.h"
#include "launch/launcher.h"
#include "launch/rank_process.h"
#include "launch/supervisor.h"

namespace funcol::tools {

// What the launcher's supervisor does. It waits for the first Order on `socket`, starts a rank for
// each of `outputs`, and ends the job when a rank fails, a stop signal comes or the launcher dies.
void control_job(Supervisor& supervisor, const LaunchOptions& options, const rlimit& open_files,
                 detail::FileDescriptor socket, std::vector<OutputPipes> outputs);

}  // namespace funcol::tools
