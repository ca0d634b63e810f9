// The calls that show that something went wrong, from which the search for a cause starts.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "trace/history.h"

namespace funcol::tools::flight {

// A call that has not timed out or lost a rank counts as stuck once it has waited this long.
inline constexpr int64_t kLeastStuckNs = 1'000'000'000;

// The first call of a queue that went wrong or is stuck.
struct Symptom {
  Meeting meeting;
  int64_t moment_ns = kEndOfTime;
  // kOk if the call is pending.
  absl::StatusCode code = absl::StatusCode::kOk;
};

// The first failure and the failures that it spread to or from, or else the calls that are stuck.
// `reported` is the code of the failure that the records were written for, or kOk. Sets
// `in_progress` to the number of pending calls that are too young to count.
std::vector<Symptom> find_symptoms(const History& history, absl::StatusCode reported,
                                   int64_t& in_progress);

// Drops the calls that were only posted early, which fail with their group but held nobody up.
// `symptoms` must not be empty.
void prefer_awaited(const History& history, std::vector<Symptom>& symptoms);

// Whether the ranks that the call misses may be its cause. Other failures come regardless.
bool may_be_held_up(const History& history, const Symptom& symptom);

// How long before the moment a thread was last seen blocked in `call`; empty if none was blocked in
// the call then. A call counts as just seen if its record cannot tell.
std::optional<int64_t> since_awaited(const History& history, const RecordedCall& call,
                                     int64_t moment_ns);

}  // namespace funcol::tools::flight
