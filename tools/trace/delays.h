// Why ranks arrived late, and which rank each wait is charged to in the end.
#pragma once

#include <cstdint>
#include <vector>

#include "trace/waits.h"

namespace funcol::tools::flight {

// How late a rank was for one call.
struct Delay {
  // For how long the first rank to wait for it did so.
  int64_t length_ns = 0;
  // The part of that which the late rank's own earlier waits explain, from 0 to 1.
  double inherited = 0;
  // Those waits, as a range of indices.
  int first_wait = 0;
  int end_wait = 0;

  int64_t own_ns() const;
};

// By rank, and then by the call's index in the rank's record.
using Delays = std::vector<std::vector<Delay>>;

// A delay is inherited as far as the late rank has waited more than the early one since the two
// were last synchronised. The rest is its own: it computed for longer.
Delays find_delays(const Waits& waits);

// By rank, the nanoseconds of waiting that it caused. Each moment of a wait is split evenly among
// the ranks that had not arrived, and each passes the inherited part on to those it had waited for.
std::vector<double> charge_waits(const Waits& waits, const Delays& delays);

}  // namespace funcol::tools::flight
