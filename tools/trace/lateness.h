#pragma once

#include <cstdint>
#include <optional>

#include "trace/history.h"

namespace funcol::tools::flight {

// A collective is held up if its last rank arrives at least this long after all the others.
inline constexpr int64_t kLeastDelayNs = 100'000;

struct Straggler {
  int rank = 0;
  // How many of the rank's collectives could be compared, how many were held up by any rank, and
  // how many by this rank.
  int64_t calls = 0;
  int64_t held_up = 0;
  int64_t last = 0;
  // The delay behind the next to last rank, over the calls that this rank held up.
  int64_t median_ns = 0;
  int64_t total_ns = 0;
};

struct Lateness {
  // Finished collectives, each in every record that has any call of its group.
  int64_t compared = 0;
  std::optional<Straggler> straggler;
};

// A rank is habitually late if it held up a tenth of its calls, most of the calls that were held up
// at all, and more than chance would explain. Of several such ranks, the costliest in time is
// given.
Lateness find_lateness(const History& history);

}  // namespace funcol::tools::flight
