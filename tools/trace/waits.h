// When each rank waited, and in which call.
#pragma once

#include <cstdint>
#include <vector>

#include "trace/history.h"

namespace funcol::tools::flight {

// Ranks that arrive within this time of each other count as arriving together.
inline constexpr int64_t kLeastDelayNs = 100'000;
inline constexpr int kNoWait = -1;

struct TimedMeeting {
  Meeting calls;
  const RecordedQueue* queue = nullptr;
  // Whether the call succeeded, and is in every record that has any call of its queue. Only then
  // can a wait in it be charged to a rank.
  bool compared = false;
  // Whether its ranks went on together, which they need not after an asynchronous call.
  bool synchronised = false;
  int64_t last_call_ns = 0;
  // When the waiting ended. A rank without a record may have arrived after `last_call_ns`.
  int64_t end_ns = 0;
};

struct Wait {
  int64_t start_ns = 0;
  int64_t end_ns = 0;
  // When the rank stopped computing. It is before `start_ns` if it waited for other calls first.
  int64_t idle_since_ns = 0;
  // The length of all the rank's earlier waits.
  int64_t earlier_ns = 0;

  int64_t length_ns() const { return end_ns - start_ns; }
};

struct RankWaits {
  const Record* record = nullptr;
  // Oldest first. They never overlap, however many calls were pending.
  std::vector<Wait> waits;
  // For each of the record's calls, indices into `Waits::meetings` and into `waits`.
  std::vector<int> meeting_of_call;
  std::vector<int> wait_of_call;
  // How much of the waiting may have been something else: moving data, in a call where the records
  // do not show the last rank's arrival, or computing, while a call that was posted ahead was
  // pending.
  int64_t doubtful_ns = 0;

  size_t index_of(const RecordedCall& call) const { return &call - record->calls.data(); }
  // The index of the first wait that starts at or after the moment, or the number of waits.
  int first_wait_from(int64_t moment_ns) const;
  // The length of the waits before the one with this index.
  int64_t waited_before(int index) const;
  // The length of the waits that start from `from_ns` and before `to_ns`.
  int64_t waited_between(int64_t from_ns, int64_t to_ns) const {
    return waited_before(first_wait_from(to_ns)) - waited_before(first_wait_from(from_ns));
  }
};

struct Waits {
  // Queue after queue, and by number within a queue.
  std::vector<TimedMeeting> meetings;
  // By rank, up to the last that has a record.
  std::vector<RankWaits> ranks;

  // Null if the rank did not wait in this call.
  const Wait* wait_in(const RecordedCall& call) const;
};

// The result points into `history`.
Waits find_waits(const History& history);

}  // namespace funcol::tools::flight
