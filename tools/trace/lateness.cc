#include "trace/lateness.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "trace/clocks.h"

namespace funcol::tools::flight {
namespace {

struct ArrivalStats {
  int64_t calls = 0;
  int64_t held_up = 0;
  // The mean and variance of how often the rank would be last if all ranks were alike.
  double mean = 0;
  double variance = 0;
  std::vector<int64_t> delays;

  bool is_habit() const {
    const int64_t last = std::ssize(delays);
    return 10 * last >= calls && 2 * last > held_up && last > mean + 3 * std::sqrt(variance);
  }
};

void note_arrivals(Meeting meeting, std::vector<ArrivalStats>& ranks) {
  const RecordedCall* last = *std::ranges::max_element(meeting, {}, &RecordedCall::called_ns);
  int64_t next_to_last = -kEndOfTime;
  for (const RecordedCall* call : meeting) {
    ++ranks[call->rank].calls;
    if (call != last) next_to_last = std::max(next_to_last, call->called_ns);
  }
  const int64_t delay = last->called_ns - next_to_last;
  if (delay < kLeastDelayNs) return;
  ranks[last->rank].delays.push_back(delay);
  const double chance = 1.0 / meeting.size();
  for (const RecordedCall* call : meeting) {
    ArrivalStats& arrivals = ranks[call->rank];
    ++arrivals.held_up;
    arrivals.mean += chance;
    arrivals.variance += chance * (1 - chance);
  }
}

}  // namespace

Lateness find_lateness(const History& history) {
  Lateness lateness;
  std::vector<ArrivalStats> ranks(history.records.back().header.rank + 1);
  const auto is_ok = [](const RecordedCall* call) { return call->state == CallState::kOk; };
  for (const auto& [key, queue] : history.queues) {
    // One end of a message is often early by design.
    if (key.is_messages() || queue.reached.size() < 2) continue;
    for (const auto& [number, meeting] : queue.meetings) {
      // The rings start at different calls, and a rank that is left out may have been the last.
      if (meeting.size() < queue.reached.size() || !std::ranges::all_of(meeting, is_ok)) continue;
      ++lateness.compared;
      note_arrivals(meeting, ranks);
    }
  }
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    const ArrivalStats& arrivals = ranks[rank];
    if (!arrivals.is_habit()) continue;
    int64_t total = 0;
    for (const int64_t delay : arrivals.delays) total += std::min(delay, kEndOfTime - total);
    if (lateness.straggler && lateness.straggler->total_ns >= total) continue;
    lateness.straggler = {rank,
                          arrivals.calls,
                          arrivals.held_up,
                          std::ssize(arrivals.delays),
                          median(arrivals.delays),
                          total};
  }
  return lateness;
}

}  // namespace funcol::tools::flight
