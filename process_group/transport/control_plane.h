// The half of a backend that spreads small facts: the ranks' states, failures and survivors. It
// moves no data, and nothing here blocks on another rank's progress.
#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "base/deadline.h"
#include "transport/published_state.h"

namespace funcol::detail {

// Publishes this rank's state, and reads the other ranks'. Any thread may call it.
class ControlPlane {
 public:
  explicit ControlPlane(PublishedState& own) : own_(own) {}
  virtual ~ControlPlane() = default;

  // Calls and waits are written here directly, and cross hosts only in answer to a probe.
  PublishedState& own() const { return own_; }
  // As PublishedState::post_error. An override also tells other hosts.
  virtual void post_error(const absl::Status& error, absl::Duration since) {
    own_.post_error(error, since);
  }

  // How many failures have been announced in all of the world's groups. Cheap.
  virtual uint64_t failures() const = 0;
  virtual RankState state_of(int world_rank) = 0;
  // Asks a rank on another host for its state, unless a probe is open or was sent after `since`.
  virtual void probe(int /*world_rank*/, absl::Duration /*since*/) {}

 private:
  PublishedState& own_;
};

// How a shrink ended for one member. Ranks are ranks of the group, and ascend.
struct ShrinkOutcome {
  enum class Kind : uint8_t {
    kSurvives,
    kDropped,     // The others go on without this rank, if any do.
    kNoMajority,  // The ranks that this rank could go on with are too few.
    kFailed,      // This rank could not take part, for a reason of its own.
  };

  Kind kind = Kind::kSurvives;
  // The same for all of them. Empty unless this rank survives.
  std::vector<int> survivors = {};
  // If this rank does not survive: the ranks that may be alive, and that it could not reach.
  std::vector<int> unreachable = {};
  // The reason for kFailed.
  absl::Status error = {};
};

// One group's share of the control plane. Ranks are ranks of the group. Any thread may call it.
class GroupControl {
 public:
  virtual ~GroupControl() = default;

  // Cheap. What a rank did before it went is visible once this reports it gone.
  virtual Presence presence(int rank) = 0;

  // Tells all members why the group failed, unless a member has already done so.
  virtual void announce_failure(const absl::Status& cause) = 0;
  // Cheap enough for every call.
  virtual bool failure_announced() const = 0;
  virtual absl::Status announced_failure() const = 0;

  // Leaves a member out of the survivors without waiting for it. One thread shrinks a group.
  virtual void exclude(int rank) = 0;
  // Is polled until it returns the outcome. A member that has not called by `deadline` is left out.
  virtual std::optional<ShrinkOutcome> survivors(const Deadline& deadline) = 0;
};

}  // namespace funcol::detail
