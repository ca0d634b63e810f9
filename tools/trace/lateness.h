// How much waiting each rank caused, and which ranks are slow.
#pragma once

#include <cstdint>
#include <vector>

#include "trace/history.h"

namespace funcol::tools::flight {

struct RankLateness {
  int rank = 0;
  // Summed over all the ranks that waited for it, directly or through others.
  int64_t caused_ns = 0;
  // Its part of what all ranks caused, from 0 to 1.
  double share = 0;
  int64_t waited_ns = 0;
  // How many of its calls could be compared, how many of those any rank held up, and how many it
  // held up by a delay of its own.
  int64_t calls = 0;
  int64_t held_up_by_any = 0;
  int64_t held_up = 0;
  // Of its own delays in the calls that it held up. `longest_call` is the call that it made
  // after the longest, and null if there are none.
  int64_t median_ns = 0;
  int64_t total_ns = 0;
  int64_t longest_ns = 0;
  const RecordedCall* longest_call = nullptr;
  // Whether it kept others waiting by computing for longer, and by more than noise would explain.
  bool slow = false;
};

struct Lateness {
  // Finished calls, each in every record that has any call of its queue.
  int64_t collectives = 0;
  int64_t messages = 0;
  // Each rank that has a record, by falling `caused_ns`.
  std::vector<RankLateness> ranks;

  // Ascending.
  std::vector<int> slow_ranks() const;
  // The first slow rank that held up a tenth of its calls, or null.
  const RankLateness* habitually_late() const;
};

Lateness find_lateness(const History& history);

}  // namespace funcol::tools::flight
