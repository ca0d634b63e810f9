#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <absl/types/span.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "runtime/uncollected_errors.h"
#include "transport/control_plane.h"

namespace funcol::detail {

// When a group's failure becomes the rank's published error. A failure that is withheld until the
// program is given it is also published as soon as it stops a call that was not refused.
enum class Publish { kAtOnce, kWhenAcknowledged };

// The failure that may have stopped this rank's program, published for ranks that wait for this
// rank in other groups. It lasts until a later call succeeds. Any thread may call this class.
class RankError {
 public:
  // Advances with each failure, and when the program is first given a failure. Each call notes the
  // epoch in which it was made.
  using Epoch = uint32_t;

  RankError(ControlPlane& control, int world_rank) : control_(control), world_rank_(world_rank) {}

  // A group of this rank has failed.
  void record(const absl::Status& cause, Publish when = Publish::kAtOnce);
  // Makes `error` count as one with the rank's earlier errors of the same cause, so that the cause
  // is printed once at most. That lasts at least as long as the returned value does.
  std::shared_ptr<const RememberedError> remember(const absl::Status& error);
  // Does nothing if the program has since been given `cause`, or has recovered.
  void publish_withheld(const absl::Status& cause);
  // Publishes a peer's error, with the peer's timestamp.
  void publish(const absl::Status& error, absl::Duration since);
  // The program is being given `error`.
  void acknowledge(const absl::Status& error);
  // The program has dealt with all failures so far, and knows that it has lost these ranks.
  void recover(absl::Span<const int> lost);

  Epoch epoch() const { return epoch_.load(std::memory_order_relaxed); }
  void note_success(Epoch called) {
    if (posted_.load(std::memory_order_relaxed)) [[unlikely]] {
      end_if_unchanged(called);
    }
  }
  // Whether `cause` is the loss of ranks, all of which the program knew of when it made a call.
  bool knew_of(const absl::Status& cause, Epoch called) const;

  // How many of this rank's groups have failed.
  uint64_t failures() const { return failures_.load(std::memory_order_relaxed); }
  // For the flight record: the published error, or else the rank's latest failure.
  absl::Status last_cause() const;
  // The published error, or OK.
  absl::Status current() const;

 private:
  // The next two functions need the mutex.
  void post(const absl::Status& cause, absl::Duration since);
  void retract();

  void end_if_unchanged(Epoch called);

  ControlPlane& control_;
  int world_rank_;
  mutable std::mutex mutex_;
  absl::Status cause_;
  // The latest failures that the program has not been given.
  std::deque<absl::Status> unacknowledged_;
  // By rank of the world, since when the program has known that the rank is lost.
  std::map<int, Epoch> known_losses_;
  // By key, since when the program has known that a group failed over a loss. Ranks that die
  // together are not always seen together, so one failure of a group can name other ranks on each
  // survivor.
  std::map<uint64_t, Epoch> known_groups_;
  // The latest errors, oldest first.
  std::deque<std::shared_ptr<const RememberedError>> remembered_;
  // Written under the mutex, and relaxed: a stale value only changes which rank learns first.
  std::atomic<bool> posted_{false};
  std::atomic<Epoch> epoch_{0};
  std::atomic<uint64_t> failures_{0};
};

}  // namespace funcol::detail
