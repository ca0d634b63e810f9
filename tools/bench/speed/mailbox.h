// The memory that the comparison's driver shares with the ranks of one job. It includes nothing of
// funcol, so that the MPI worker can include it too.
#pragma once

#include <semaphore.h>

#include <atomic>
#include <cstdint>

#include "workload/collective.h"

namespace funcol::tools::speed {

// One collective on float32, with rank 0 as the root.
struct Cell {
  bool operator==(const Cell&) const = default;

  Collective collective = Collective::kAllReduce;
  // The larger of a rank's input and output. Workers round it down to whole elements for each rank.
  int64_t bytes = 0;
};

// The driver writes a request and posts each rank's `start`. Each rank writes its times and posts
// `finished`. Those semaphores order all accesses except those to `arrivals` and `cores`.
struct Mailbox {
  static constexpr int kMostRanks = 64;
  static constexpr int kMostRounds = 128;

  // Nanoseconds on the host's monotonic clock.
  struct Interval {
    int64_t start;
    int64_t end;
  };

  int ranks = 0;
  bool oversubscribed = false;

  // The request. With no rounds, it ends the job.
  Cell cell = {};
  int rounds = 0;

  sem_t start[kMostRanks] = {};
  sem_t finished = {};

  // The ranks' barrier. Its release and acquire order the accesses to `cores`.
  alignas(128) std::atomic<int64_t> arrivals = 0;
  alignas(128) int cores[kMostRanks] = {};
  alignas(128) Interval times[kMostRanks][kMostRounds] = {};
};

}  // namespace funcol::tools::speed
