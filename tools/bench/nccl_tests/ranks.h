// nccl-tests' layout of a job: each process has -t times -g ranks, on consecutive GPUs.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <optional>
#include <string>

#include "bench/nccl_tests/flags.h"
#include "funcol/process_group/process_group.h"

namespace funcol::tools::bench::nccl_tests {

// This process's part of the job.
struct LocalRanks {
  int first_rank = 0;
  int count = 1;
  int world_size = 1;
  // The first rank's GPU. Empty if the data is in host memory, and `why_host` then has the reason.
  std::optional<int> first_device = {};
  std::string why_host = {};
};

// Reads the launcher's variables and counts the GPUs. It contacts no other process.
absl::StatusOr<LocalRanks> plan_local_ranks(const Flags& flags);

// Joins the job with a thread for each rank, and gives the error of the first rank to fail.
absl::Status run_local_ranks(const Flags& flags, const LocalRanks& ranks,
                             absl::FunctionRef<absl::Status(const ProcessGroup&)> body);

}  // namespace funcol::tools::bench::nccl_tests
