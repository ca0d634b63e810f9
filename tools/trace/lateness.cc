#include "trace/lateness.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "trace/clocks.h"
#include "trace/delays.h"
#include "trace/waits.h"

namespace funcol::tools::flight {
namespace {

// A slow rank's extra time is more than a scheduler's hiccup and than so many standard deviations
// of the noise. It is also this part of the recorded time, unless it includes a long stall.
constexpr double kLeastExcessNs = 20e6;
constexpr double kLeastDeviations = 6;
constexpr double kLeastPartOfTime = 0.05;
constexpr int64_t kLongStallNs = 1'000'000'000;

// One rank's delays in the successive calls of one queue.
class DelaySeries {
 public:
  void add(double delay) {
    if (++count_ > 1) changes_ += (delay - last_) * (delay - last_) / 2;
    last_ = delay;
    sum_ += delay;
    squares_ += delay * delay;
  }

  // A steady delay is no noise. A delay that drifts, as when calls overlap with computing, is more
  // noise than its changes show, by the factor (1 + r) / (1 - r) for an autocorrelation of r.
  double variance_of_sum() const {
    if (changes_ == 0) return 0;
    const double spread = squares_ - sum_ * sum_ / count_;
    return spread > changes_ ? spread * (2 * spread - changes_) / changes_ : changes_;
  }

 private:
  int64_t count_ = 0;
  double last_ = 0;
  double sum_ = 0;
  double squares_ = 0;
  // Half the squares of the differences between neighbours.
  double changes_ = 0;
};

struct RankTally {
  RankLateness row;
  std::vector<int64_t> own_delays;
  // Of the sum of its own delays in the queues before `last_queue`, and the delays in that one.
  double variance = 0;
  const RecordedQueue* last_queue = nullptr;
  DelaySeries series;
  // The first finish and the last call among its compared calls.
  int64_t first_ns = kEndOfTime;
  int64_t last_ns = -kEndOfTime;

  void add(const RecordedCall& call, const RecordedQueue* queue, int64_t delay_ns) {
    ++row.calls;
    first_ns = std::min(first_ns, call.finished_ns);
    last_ns = std::max(last_ns, call.called_ns);
    if (std::exchange(last_queue, queue) != queue)
      variance += std::exchange(series, {}).variance_of_sum();
    series.add(delay_ns);
    if (delay_ns < kLeastDelayNs) return;
    ++row.held_up;
    own_delays.push_back(delay_ns);
    row.total_ns += std::min(delay_ns, kEndOfTime - row.total_ns);
    if (delay_ns <= row.longest_ns) return;
    row.longest_ns = delay_ns;
    row.longest_call = &call;
  }
};

// By rank.
std::vector<RankTally> tally_delays(const Waits& waits, const Delays& delays) {
  std::vector<RankTally> tallies(waits.ranks.size());
  for (const TimedMeeting& meeting : waits.meetings) {
    if (!meeting.compared) continue;
    bool held_up = false;
    for (const RecordedCall* call : meeting.calls) {
      const Delay& delay = delays[call->rank][waits.ranks[call->rank].index_of(*call)];
      tallies[call->rank].add(*call, meeting.queue, delay.own_ns());
      held_up = held_up || delay.length_ns >= kLeastDelayNs;
    }
    if (!held_up) continue;
    for (const RecordedCall* call : meeting.calls) ++tallies[call->rank].row.held_up_by_any;
  }
  return tallies;
}

// A rank that has stalled is late for several calls in a row. The one that follows the longest
// stretch of computing is nearest to the cause.
const RecordedCall* call_after_stall(const RankWaits& rank, const RecordedCall& late,
                                     int64_t delay_ns) {
  const std::vector<RecordedCall>& calls = rank.record->calls;
  const RecordedCall* found = &late;
  int64_t longest_ns = 0;
  for (size_t index = rank.index_of(late); index > 0; --index) {
    const int64_t called_ns = calls[index].called_ns;
    if (late.called_ns - called_ns >= delay_ns) break;
    const int64_t previous_ns = calls[index - 1].called_ns;
    const int64_t waited_ns = rank.waited_between(previous_ns, called_ns);
    if (called_ns <= previous_ns || called_ns - previous_ns - waited_ns <= longest_ns) continue;
    longest_ns = called_ns - previous_ns - waited_ns;
    found = &calls[index];
  }
  // Otherwise the rank fell behind bit by bit.
  return longest_ns > delay_ns / 2 ? found : &late;
}

// The value a third of the way up, which stays that of a healthy rank if half of them are slow.
double typical_value(std::vector<double> values) {
  const auto third = values.begin() + (std::ssize(values) - 1) / 3;
  std::nth_element(values.begin(), third, values.end());
  return *third;
}

// How long a rank did not wait, from `start_ns` to its last compared call. If its record starts
// later, the part that it shows stands for the whole.
double busy_time(const RankWaits& rank, const RankTally& tally, int64_t start_ns) {
  const int64_t from_ns = rank.record->header.dropped > 0 ? tally.first_ns : start_ns;
  if (from_ns >= tally.last_ns) return 0;
  const double waited = rank.waited_between(from_ns, tally.last_ns);
  return (1 - waited / (tally.last_ns - from_ns)) * (tally.last_ns - start_ns);
}

// Causing waits is not enough: every stage of a balanced pipeline does so while it fills.
void mark_slow_ranks(const Waits& waits, std::vector<RankTally>& tallies) {
  std::vector<int> ranks;
  int64_t start_ns = kEndOfTime;
  int64_t end_ns = -kEndOfTime;
  for (int rank = 0; rank < std::ssize(tallies); ++rank) {
    if (tallies[rank].row.calls == 0) continue;
    ranks.push_back(rank);
    const Record& record = *waits.ranks[rank].record;
    start_ns = std::min(
        start_ns, record.header.dropped > 0 ? tallies[rank].first_ns : record.calls[0].called_ns);
    end_ns = std::max(end_ns, tallies[rank].last_ns);
  }
  if (ranks.empty()) return;
  std::vector<double> most_busy;
  std::vector<double> variances;
  for (const int rank : ranks) {
    most_busy.push_back(busy_time(waits.ranks[rank], tallies[rank], start_ns) +
                        waits.ranks[rank].doubtful_ns);
    variances.push_back(tallies[rank].variance + tallies[rank].series.variance_of_sum());
  }
  const double usual_busy = typical_value(std::move(most_busy));
  const double noise =
      std::max(kLeastExcessNs, kLeastDeviations * std::sqrt(typical_value(std::move(variances))));
  for (const int rank : ranks) {
    RankLateness& row = tallies[rank].row;
    const double excess = busy_time(waits.ranks[rank], tallies[rank], start_ns) - usual_busy;
    double least = kLeastPartOfTime * (end_ns - start_ns);
    if (row.longest_ns >= kLongStallNs) least = std::min(least, kLongStallNs / 2.0);
    row.slow = row.held_up > 0 && excess > noise && std::min<double>(excess, row.caused_ns) > least;
  }
}

}  // namespace

std::vector<int> Lateness::slow_ranks() const {
  std::vector<int> slow;
  for (const RankLateness& row : ranks) {
    if (row.slow) slow.push_back(row.rank);
  }
  std::ranges::sort(slow);
  return slow;
}

const RankLateness* Lateness::habitually_late() const {
  const auto found = std::ranges::find_if(
      ranks, [](const RankLateness& row) { return row.slow && 10 * row.held_up >= row.calls; });
  return found == ranks.end() ? nullptr : &*found;
}

Lateness find_lateness(const History& history) {
  const Waits waits = find_waits(history);
  const Delays delays = find_delays(waits);
  const std::vector<double> caused = charge_waits(waits, delays);
  const double all_caused = std::accumulate(caused.begin(), caused.end(), 0.0);
  std::vector<RankTally> tallies = tally_delays(waits, delays);
  for (int rank = 0; rank < std::ssize(tallies); ++rank) {
    RankLateness& row = tallies[rank].row;
    row.rank = rank;
    row.caused_ns = std::llround(std::min(caused[rank], static_cast<double>(kEndOfTime)));
    row.share = all_caused > 0 ? caused[rank] / all_caused : 0;
    row.waited_ns = waits.ranks[rank].waited_before(std::ssize(waits.ranks[rank].waits));
    if (row.held_up == 0) continue;
    row.median_ns = median(std::move(tallies[rank].own_delays));
    row.longest_call = call_after_stall(waits.ranks[rank], *row.longest_call, row.longest_ns);
  }
  mark_slow_ranks(waits, tallies);

  Lateness lateness;
  for (const TimedMeeting& meeting : waits.meetings) {
    if (!meeting.compared) continue;
    ++(meeting.calls.front()->queue.is_messages() ? lateness.messages : lateness.collectives);
  }
  for (const Record& record : history.records) {
    lateness.ranks.push_back(tallies[record.header.rank].row);
  }
  std::ranges::sort(lateness.ranks, {},
                    [](const RankLateness& row) { return std::pair(-row.caused_ns, row.rank); });
  return lateness;
}

}  // namespace funcol::tools::flight
