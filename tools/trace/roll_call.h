// Who was at one call at one moment, and who was not.
#pragma once

#include <cstdint>
#include <vector>

#include "trace/history.h"

namespace funcol::tools::flight {

enum class Role {
  kCalled,
  // As part of a cycle.
  kWaiting,
  kNoFile,
  // Its file is cut off or damaged, or was written before the others called.
  kRecordEnds,
  kNeverCalled,
  kCalledTooLate,
  // It called, but the call was still behind an operand or an earlier call.
  kNeverBegan,
};

struct Absence {
  int rank = 0;
  Role role = Role::kNeverCalled;
  // Its call in this meeting if it made one, or else its last before the moment; may be null.
  const RecordedCall* call = nullptr;
};

struct RollCall {
  // Never empty: if no call had begun, these are all the calls.
  std::vector<const RecordedCall*> present;
  std::vector<Absence> absent;
};

RollCall take_roll(const History& history, Meeting meeting, int64_t moment_ns);

// The calls that match each other, largest side first. Calls that never began are on no side.
std::vector<std::vector<const RecordedCall*>> sides_of(Meeting meeting);
// Whether there are two sides or more.
bool is_mismatch(Meeting meeting);

bool any_in_state(Meeting meeting, CallState state);

}  // namespace funcol::tools::flight
