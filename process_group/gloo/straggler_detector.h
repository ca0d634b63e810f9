// Finds the ranks that have not begun a transfer between hosts. Ranks are ranks of the channel.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include <cstdint>
#include <set>

#include "gloo/peer_progress.h"

namespace funcol::detail::net {

class StragglerDetector {
 public:
  // Gives a rank's latest answer, and asks again if that is due.
  using Ask = absl::FunctionRef<ProgressSample(int rank)>;

  // For the `number`th transfer of rank `own` of `size`, which began at `begun`.
  StragglerDetector(int own, int size, uint64_t number, absl::Duration begun, absl::Duration now)
      : own_(own), size_(size), number_(number), begun_(begun), now_(now) {}

  // The rank is seen to be absent just now.
  void add(int rank) { add(rank, now_, true); }
  // Goes by the rank's own word, or by its silence. False if it has come.
  bool weigh(int rank, const ProgressSample& sighting);
  // Asks a rank that this one waits for. If it has come it may be waiting in turn, and say for
  // whom.
  void follow(int rank, Ask ask);

  Absence absence() const { return {{absent_.begin(), absent_.end()}, seen_, certain_}; }
  // False while a rank still has time to answer.
  bool all_heard() const { return all_heard_; }

 private:
  void add(int rank, absl::Duration seen, bool certain);

  int own_;
  int size_;
  uint64_t number_;
  absl::Duration begun_;
  absl::Duration now_;
  std::set<int> absent_;
  absl::Duration seen_ = absl::InfiniteDuration();
  bool certain_ = true;
  bool all_heard_ = true;
};

}  // namespace funcol::detail::net
