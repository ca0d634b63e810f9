// The supervisor is a process between the launcher and the ranks. It adopts whatever the ranks
// orphan, so every process of the job stays its descendant and no other is; and it is still there
// to end them if the launcher is killed.
#pragma once

#include <vector>

#include "base/file_descriptor.h"
#include "launch/launcher.h"
#include "launch/rank_process.h"

namespace funcol::tools {

// The whole life of the supervisor, called straight after fork with all signals blocked. It waits
// for the first Order on `channel`, starts a rank for each of `outputs`, and sees the job to its
// end.
[[noreturn]] void supervise(const LaunchOptions& options, const InheritedState& inherited,
                            detail::FileDescriptor channel,
                            std::vector<OutputPipes> outputs) noexcept;

}  // namespace funcol::tools
