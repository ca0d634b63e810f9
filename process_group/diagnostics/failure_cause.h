// Why a group failed, as a value that travels in the error's payload. Code decides by the cause,
// and the message is only for people. Ranks are ranks of the world.
#pragma once

#include <absl/status/status.h>

#include <compare>
#include <cstdint>
#include <vector>

namespace funcol::detail {

struct FailureCause {
  enum class Kind : uint8_t {
    kOther,         // Also for an error that has no cause attached.
    kDied,          // `ranks` died, exited or became unreachable.
    kLeft,          // `ranks` left the group.
    kLate,          // `ranks` did not arrive, or stopped responding.
    kCycle,         // `ranks` wait for each other, as `cycle` shows.
    kDisagreement,  // `ranks` are the two ranks whose sizes do not fit, if that is the trouble.
    kAborted,       // `ranks` aborted the group.
  };

  struct Edge {
    int waiting = 0;
    int awaited = 0;
    // The OpContext::id of the call that `waiting` is blocked in.
    uint64_t call = 0;

    friend auto operator<=>(const Edge&, const Edge&) = default;
  };

  bool is_loss() const { return kind == Kind::kDied || kind == Kind::kLeft; }

  Kind kind = Kind::kOther;
  // Ascending, once the cause has been attached to an error.
  std::vector<int> ranks = {};
  std::vector<Edge> cycle = {};
  // The key of the group that failed first.
  uint64_t group = 0;
};

absl::Status with_cause(absl::Status error, FailureCause cause);
FailureCause cause_of(const absl::Status& error);

}  // namespace funcol::detail
