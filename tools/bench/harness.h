// The measuring and checking that every benchmark shares.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/device_stream.h"
#include "funcol/process_group/process_group.h"

namespace funcol::tools::bench {

// One way of doing the work that is timed. Only `call` is required.
struct Candidate {
  // Makes new inputs, which differ with `round`. Round 0 is timed, and later rounds are checked.
  std::function<absl::Status(int round)> fill = {};
  // Runs, untimed, before each sample of Harness::medians.
  std::function<void()> prepare = {};
  // On the host, returns with the result. On a GPU, orders the harness's stream after the work.
  std::function<absl::Status()> call;
  // On a GPU, a wait that is timed and comes before the wait for the stream.
  std::function<absl::Status()> drain = {};
  // How the last call went, since a stream also passes a collective that has failed.
  std::function<absl::Status()> status = {};
  // The last call's result, and a count of the wrong elements in it. Unset on a rank with no
  // result.
  std::function<absl::StatusOr<Bytes>()> result = {};
  std::function<int64_t(const Bytes& result, int round)> count_wrong = {};
};

// The flags -w, --iters, -c and --inject.
struct Repeats {
  int warmups = 1;
  int iterations = 20;
  int checks = 1;
  // Damages one element of a result before each check, to show that the check can fail.
  bool corrupt = false;
};

// How Harness::mean makes its calls and combines the ranks' times. The enumerators have the values
// of nccl-tests' -z and -a.
struct Batching {
  enum class Blocking {
    kNone,
    // Each iteration is waited for, and followed by a barrier that is timed.
    kTimedBarrier,
    kNoBarrier,
    kUntimedBarrier,
  };
  enum class Average { kRankZero, kMean, kMin, kMax };

  // How many collectives one `Candidate::call` starts. Times are for one collective.
  int aggregated = 1;
  Blocking blocking = Blocking::kNone;
  // If positive, the timed batch is captured as a CUDA graph and launched this often, and the
  // checks run as graphs too. The host has no graphs, and repeats the batch. Excludes `blocking`.
  int graph_launches = 0;
  Average average = Average::kMean;
  // Whether one untimed call precedes the warm-ups, to connect. A graph needs such a call.
  bool connects_first = false;
};

// Wrong elements over all ranks and checks; empty if there were no checks.
using WrongCount = std::optional<int64_t>;

struct Measurement {
  // For one call.
  double seconds = 0;
  // The part of `seconds` that passes before the call returns to the host.
  double host_seconds = 0;
  WrongCount wrong = {};
};

// Bytes of funcol's host heaps, summed over the ranks. A block that ranks share counts once.
struct MemoryUse {
  // An upper bound on the bytes in use at any moment.
  int64_t peak = 0;
  // In use at the end.
  int64_t held = 0;
};

// How Harness::medians takes its samples. Each of the harness's iterations is a turn for every
// candidate, and the candidates rotate in going first, so that all meet the same noise and caches.
struct Sampling {
  enum class Start {
    // Ranks start as they leave a barrier, and a sample is the slowest rank's time.
    kAfterBarrier,
    // The same with no barrier, which would help a pending collective along.
    kAtOnce,
    // Ranks of one host start at an agreed moment, and a sample is the last rank's finish less the
    // first rank's start.
    kTogether,
  };

  Start start = Start::kAfterBarrier;
  // Samples in a turn that are discarded, and samples after them that count.
  int discarded = 0;
  int samples = 1;
  int calls_per_sample = 1;
};

// Every rank calls each method, and gets the same figures.
struct Harness {
  // Null for work that involves no other rank.
  const ProcessGroup* world = nullptr;
  DeviceStream device_stream = {};
  Repeats repeats = {};
  // Whether the ranks share one process, and so one heap.
  bool threads = false;
  // The rank whose result `repeats.corrupt` damages.
  int corrupted_rank = 0;
  // Where a benchmark may make a folder for its files.
  std::string folder = {};
  Batching batching = {};

  // nccl-tests' method: a mean over a batch of calls, combined over the ranks, and then the checks.
  absl::StatusOr<Measurement> mean(const Candidate& candidate) const;
  // The median seconds of one call of each candidate.
  absl::StatusOr<std::vector<double>> medians(absl::Span<const Candidate> candidates,
                                              const Sampling& sampling = {}) const;
  absl::StatusOr<WrongCount> check(const Candidate& candidate) const;
  // The total over the candidates.
  absl::StatusOr<WrongCount> check(absl::Span<const Candidate> candidates) const;
  // What `work` allocates, with the tensors that it returns still alive.
  absl::StatusOr<MemoryUse> memory(
      absl::FunctionRef<absl::StatusOr<std::vector<Tensor>>()> work) const;
  // Makes the inputs of `round`, calls, and waits.
  absl::Status run_once(const Candidate& candidate, int round) const;
};

// Ranks that are sure to exhaust the host should not leave the kernel to choose what to kill.
absl::Status check_memory(int64_t buffers, int64_t bytes);

// On a clock that the ranks of a host share.
int64_t now_ns();

double median(std::vector<double> values);

}  // namespace funcol::tools::bench
