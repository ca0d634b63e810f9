// Finds where the ranks first went wrong.
#pragma once

#include <cstdint>
#include <vector>

#include "trace/arrivals.h"
#include "trace/history.h"

namespace funcol::tools::flight {

enum class Finding { kNone, kMismatch, kNoRecord, kCycle, kAbsent, kFailure, kStuck };

// Ranks that did the same.
struct Party {
  Role role = Role::kCalled;
  std::vector<int> ranks;
  // The first rank's call, as in Attendance.
  const RecordedCall* call = nullptr;
};

// The pointers are into the History.
struct Divergence {
  Finding finding = Finding::kNone;
  // One rank's side of the call at issue. Null if nothing is wrong, or no call shows the failure.
  const RecordedCall* call = nullptr;
  // Ascending; empty if the calls do not tell.
  std::vector<int> culprits = {};
  // In a cycle, each waits for the next and the last for the first.
  std::vector<Party> parties = {};
  // Ranks that were missed somewhere only because they were themselves waiting.
  std::vector<int> bystanders = {};
  // In the matching calls just before `call`, the first to be made from another source line than
  // the lowest rank's.
  const RecordedCall* out_of_step_since = nullptr;
  // The record that tells of the failure; null if all were written on request.
  const Record* witness = nullptr;
  // Calls that were pending, but not for long enough to count as stuck.
  int64_t in_progress = 0;
};

Divergence find_divergence(const History& history);

}  // namespace funcol::tools::flight
