// Finds the ranks that have not begun a transfer between hosts, which are the edges that the
// transfer adds to the WaitGraph. Ranks are ranks of the channel.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include <cstdint>

#include "net/peer_progress.h"

namespace funcol::detail::net {

class StragglerDetector {
 public:
  // Returns a rank's latest answer, and probes the rank again if that is due.
  using Probe = absl::FunctionRef<ProgressSample(int rank)>;

  // For the `number`th transfer of rank `own` of `size`, which began at `begun`.
  StragglerDetector(int own, int size, uint64_t number, absl::Duration begun, absl::Duration now)
      : own_(own), size_(size), number_(number), begun_(begun), now_(now) {}

  // The rank is seen to be behind just now.
  void add(int rank) { add(rank, now_, true); }
  // Goes by the rank's own answer, or by its silence. Returns false if the rank has arrived.
  bool weigh(int rank, const ProgressSample& sample);
  // Probes a rank that the transfer waits for. A rank that has arrived may be waiting in turn, and
  // say for whom.
  void follow(int rank, Probe probe);

  // The ranks are in ascending order.
  const Stragglers& stragglers() const { return found_; }
  // False while a rank still has time to answer.
  bool all_answered() const { return all_answered_; }

 private:
  void add(int rank, absl::Duration seen, bool certain);

  int own_;
  int size_;
  uint64_t number_;
  absl::Duration begun_;
  absl::Duration now_;
  Stragglers found_;
  bool all_answered_ = true;
};

}  // namespace funcol::detail::net
