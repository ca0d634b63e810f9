// Which ranks had arrived at one call at one moment, and which had not.
#pragma once

#include <cstdint>
#include <vector>

#include "trace/history.h"

namespace funcol::tools::flight {

enum class Role {
  kCalled,
  // The rank is part of a cycle.
  kWaiting,
  kNoFile,
  // The rank's file is cut off or damaged, or was written before the others called.
  kRecordEnds,
  kNeverCalled,
  kCalledTooLate,
  // The rank called, but the call was still behind an operand or an earlier call.
  kNeverBegan,
};

// What one rank did about a call.
struct Attendance {
  int rank = 0;
  Role role = Role::kNeverCalled;
  // The rank's call in this meeting, or else its last call before the moment; may be null.
  const RecordedCall* call = nullptr;
};

struct Arrivals {
  // Never empty: if no call had begun, every call counts as present.
  std::vector<const RecordedCall*> present;
  std::vector<Attendance> absent;
  // Whether the present calls differ.
  bool mismatched = false;
};

Arrivals find_arrivals(const History& history, Meeting meeting, int64_t moment_ns);

// The calls that match each other, largest side first. Calls that never began are on no side.
std::vector<std::vector<const RecordedCall*>> sides_of(Meeting meeting);
inline bool is_mismatch(Meeting meeting) { return sides_of(meeting).size() > 1; }

int64_t first_call_ns(Meeting meeting);
bool any_in_state(Meeting meeting, CallState state);

}  // namespace funcol::tools::flight
