// Finds the rank to blame when a task that all ranks have called goes wrong on the GPU. The task
// must be unpublished, which keeps its group alive. Ranks are world ranks.
#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <string>
#include <vector>

#include "nccl/gpu_task.h"

namespace funcol::detail::nccl {

// Such as `all_reduce(float32[4], sum) at train.cc:12 on group "tp"`.
std::string describe(const GpuTask& task);

// An error that names the task's dead ranks, or OK. If a rank exited after an earlier failure, that
// failure is blamed instead.
absl::Status find_death(const GpuTask& task);
// As `find_death`, but covers every rank of the task's group, and ranks that are alive but have
// failed. Such a rank can make NCCL report an error here without naming the culprit.
absl::Status find_failed_rank(const GpuTask& task);

// The ranks that have shown no sign of life for `silence`, among the task's ranks and the ranks
// that they wait for. Also probes ranks on other hosts, whose answers a later call sees.
std::vector<int> find_stopped_ranks(const GpuTask& task, absl::Duration silence);

}  // namespace funcol::detail::nccl
