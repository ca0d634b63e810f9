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
#include "transport/backend.h"

namespace funcol::detail {

// The failure that may have stopped this rank's program, posted for ranks that wait for this one in
// other groups. It lasts until a call that was made afterwards succeeds. Any thread may call it.
class RankError {
 public:
  // Advances with each failure, and when the program first hears of one. A call notes it.
  using Epoch = uint32_t;

  explicit RankError(Backend& backend) : backend_(backend) {}

  // One of this rank's groups has failed.
  void record(const absl::Status& cause);
  // Makes `error` count as one cause with the rank's earlier errors that had the same, so that it
  // is printed once at most. That lasts at least as long as the returned value does.
  std::shared_ptr<const RememberedError> remember(const absl::Status& error);
  // Another rank's plight is about to fail one of them, and is as old as it was there.
  void adopt(const ErrorReport& report);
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
  // The first cause of the latest trouble, and the same only while it lasts.
  absl::Status last_cause() const;
  absl::Status current() const;

 private:
  // These need the mutex.
  void post(const absl::Status& cause, absl::Duration since);
  void retract();
  Epoch advance();

  void end_if_unchanged(Epoch called);

  Backend& backend_;
  mutable std::mutex mutex_;
  absl::Status cause_;
  // The latest failures that the program has not been given.
  std::deque<absl::Status> unheard_;
  // By rank of the world, since when the program has known that it is lost.
  std::map<int, Epoch> known_losses_;
  // The same for the latest groups that failed over a loss, by key. Ranks that die together are not
  // always seen together, so one failure of a group can name other ranks on each survivor.
  std::map<uint64_t, Epoch> known_groups_;
  // The latest, oldest first.
  std::deque<std::shared_ptr<const RememberedError>> remembered_;
  // All three are written under the mutex, and relaxed: a stale value only changes who hears first.
  std::atomic<bool> posted_{false};
  std::atomic<Epoch> epoch_{0};
  std::atomic<uint64_t> failures_{0};
};

}  // namespace funcol::detail
