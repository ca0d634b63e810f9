// Finds the rank to blame when a job that all ranks have called goes wrong on the GPU. The job is
// unpublished, so that its group is alive. Ranks are ranks of the world.
#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <string>
#include <vector>

#include "nccl/job.h"

namespace funcol::detail::nccl {

// Such as `all_reduce(float32[4], sum) at train.cc:12 on group "tp"`.
std::string describe(const Job& job);

// The deaths of the ranks that the job involves, or else OK. A rank that exited after another
// failure is not blamed: that failure is.
absl::Status find_death(const Job& job);
// The same for any rank of the job's group, and also for one that is alive but has failed. Either
// can make NCCL report an error here, without saying whose fault it is.
absl::Status find_failed_rank(const Job& job);

// The ranks whose processes have given no sign of life for `silence`, among those that the job
// involves and those that they wait for. It asks after ranks on other hosts, for a later call.
std::vector<int> find_stopped_ranks(const Job& job, absl::Duration silence);

}  // namespace funcol::detail::nccl
