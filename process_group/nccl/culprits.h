// Finds the rank to blame when a task that all ranks have called goes wrong on the GPU. The task is
// unpublished, so that its group is alive. Ranks are ranks of the world.
#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <string>
#include <vector>

#include "nccl/gpu_task.h"

namespace funcol::detail::nccl {

// Such as `all_reduce(float32[4], sum) at train.cc:12 on group "tp"`.
std::string describe(const GpuTask& task);

// The deaths of the ranks that the task involves, or else OK. A rank that exited after another
// failure is not blamed: that failure is.
absl::Status find_death(const GpuTask& task);
// As `find_death`, for any rank of the task's group, and also for a rank that is alive but has
// failed. Either can make NCCL report an error here, without saying whose fault it is.
absl::Status find_failed_rank(const GpuTask& task);

// The ranks whose processes have given no sign of life for `silence`, among the task's
// ranks and the ranks that they wait for. It asks after ranks on other hosts, for a later call.
std::vector<int> find_stopped_ranks(const GpuTask& task, absl::Duration silence);

}  // namespace funcol::detail::nccl
