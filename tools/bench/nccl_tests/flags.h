// The flags and environment variables of nccl-tests.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <string_view>

#include "bench/harness.h"
#include "bench/sweep_flags.h"
#include "common/command.h"

namespace funcol::tools::bench::nccl_tests {

// The defaults are nccl-tests'.
struct Flags {
  int ranks_per_process() const { return threads * gpus; }

  std::string program;
  int threads = 1;
  int gpus = 1;
  SweepFlags sweep;
  Repeats repeats;
  int aggregated = 1;
  // 0 runs until the program is stopped.
  int cycles = 1;
  int blocking = 0;
  int graph_launches = 0;
  int average = 1;
  // 0 leaves the timeout to `init`.
  int timeout_seconds = 0;
  std::optional<int> parallel_init;
  int null_stream = 0;
  int cpu_time = 0;
  int timestamps = 0;
  // From NCCL_TESTS_DEVICE and NCCL_TESTS_MIN_BW.
  std::optional<int> first_device;
  std::optional<double> least_bandwidth;
  // funcol's own.
  std::string backend;
  std::string inject;
  bool json = false;
};

// The program that times one of `funcol bench`'s collectives, such as "alltoall_perf".
std::string program_for(std::string_view collective);

void add_flags(CLI::App& parser, Flags& flags);
// After parsing: reads the variables, and refuses by name whatever funcol cannot honour.
absl::Status finish_flags(const CLI::App& parser, Flags& flags);

// For `funcol bench`, whose -n means ranks: parses the flags that only nccl-tests has, so that
// refuse_hidden_flags can name the program to use.
void add_hidden_flags(CLI::App& parser);
absl::Status refuse_hidden_flags(const CLI::App& parser, std::string_view collective);

}  // namespace funcol::tools::bench::nccl_tests
