#include "trace/delays.h"

#include <algorithm>
#include <utility>

namespace funcol::tools::flight {
namespace {

// Keeps the cost linear for a rank that has very many peers.
constexpr size_t kMostCallsLookedBack = 1024;
// An error in the hosts' clocks can put a call before its cause. A further round mends that.
constexpr int kMostChargingRounds = 8;

// Null if no rank waited.
const RecordedCall* first_to_wait(const Waits& waits, const TimedMeeting& meeting) {
  const RecordedCall* first = nullptr;
  int64_t first_ns = kEndOfTime;
  for (const RecordedCall* call : meeting.calls) {
    const Wait* wait = waits.wait_in(*call);
    if (wait == nullptr || wait->start_ns >= first_ns) continue;
    first = call;
    first_ns = wait->start_ns;
  }
  return first;
}

// From when the record shows all that its rank waited for.
int64_t known_since(const Record& record) {
  return record.header.dropped > 0 ? record.calls.front().called_ns : -kEndOfTime;
}

// When the two ranks last left a call together, before `early` became idle.
int64_t last_synchronised(const Waits& waits, const RecordedCall& late, const RecordedCall& early) {
  const RankWaits& rank = waits.ranks[late.rank];
  const int64_t idle_ns = waits.wait_in(early)->idle_since_ns;
  const size_t newest = rank.index_of(late);
  const size_t oldest = newest - std::min(newest, kMostCallsLookedBack);
  const RecordedQueue* without_early = nullptr;
  for (size_t index = newest; index-- > oldest;) {
    const TimedMeeting& meeting = waits.meetings[rank.meeting_of_call[index]];
    if (!meeting.synchronised || meeting.queue == without_early) continue;
    const auto shared =
        std::ranges::lower_bound(meeting.calls, early.rank, {}, &RecordedCall::rank);
    if (shared == meeting.calls.end() || (*shared)->rank != early.rank) {
      without_early = meeting.queue;
    } else if (std::min(meeting.end_ns, (*shared)->finished_ns) <= idle_ns) {
      // By the clock of each of the two, the call was over before their next waits.
      return std::min(
          {meeting.end_ns, (*shared)->finished_ns, rank.record->calls[index].finished_ns});
    }
  }
  return std::max(oldest > 0 ? rank.record->calls[oldest].called_ns : known_since(*rank.record),
                  known_since(*waits.ranks[early.rank].record));
}

Delay explain_delay(const Waits& waits, const RecordedCall& late, const RecordedCall& early) {
  const Wait& wait = *waits.wait_in(early);
  if (late.called_ns <= wait.start_ns) return {};
  const RankWaits& late_rank = waits.ranks[late.rank];
  const RankWaits& early_rank = waits.ranks[early.rank];
  const int64_t since_ns = std::min(last_synchronised(waits, late, early), wait.idle_since_ns);
  Delay delay{.length_ns = std::min(late.called_ns, wait.end_ns) - wait.start_ns,
              .first_wait = late_rank.first_wait_from(since_ns),
              .end_wait = late_rank.first_wait_from(late.called_ns)};
  const int64_t late_waited =
      late_rank.waited_before(delay.end_wait) - late_rank.waited_before(delay.first_wait);
  const int64_t early_waited = early_rank.waited_between(since_ns, wait.idle_since_ns);
  delay.inherited = std::clamp(
      static_cast<double>(late_waited - early_waited) / (late.called_ns - wait.idle_since_ns), 0.0,
      1.0);
  return delay;
}

// Goes from the newest call to the oldest, so that a wait has taken on the cost of the later waits
// that it led to before it is charged itself.
class WaitCharger {
 public:
  WaitCharger(const Waits& waits, const Delays& delays)
      : waits_(waits), delays_(delays), caused_(waits.ranks.size()) {
    for (const RankWaits& rank : waits.ranks) weights_.emplace_back(rank.waits.size(), 1.0);
    for (const TimedMeeting& meeting : waits.meetings) {
      if (meeting.compared) order_.push_back(&meeting);
    }
    std::ranges::sort(order_, {}, [](const TimedMeeting* meeting) {
      return std::pair(-meeting->last_call_ns, meeting);
    });
  }

  // Returns whether the round found anything to charge.
  bool charge_round() {
    bool charged = false;
    for (const TimedMeeting* meeting : order_) {
      if (!take_waits(*meeting)) continue;
      charge_arrivals(*meeting);
      charged = true;
    }
    return charged;
  }

  std::vector<double> caused() && { return std::move(caused_); }

 private:
  // The start or end of a wait, or else the arrival of a call.
  struct Event {
    int64_t time_ns = 0;
    double weight = 0;
    const RecordedCall* arrival = nullptr;
  };

  bool take_waits(const TimedMeeting& meeting) {
    events_.clear();
    for (const RecordedCall* call : meeting.calls) {
      const Wait* wait = waits_.wait_in(*call);
      if (wait == nullptr) continue;
      const double weight =
          std::exchange(weights_[call->rank][wait - waits_.ranks[call->rank].waits.data()], 0.0);
      if (weight == 0) continue;
      events_.push_back({wait->start_ns, weight});
      if (wait->end_ns < meeting.last_call_ns) events_.push_back({wait->end_ns, -weight});
    }
    return !events_.empty();
  }

  void charge_arrivals(const TimedMeeting& meeting) {
    for (const RecordedCall* call : meeting.calls) events_.push_back({call->called_ns, 0, call});
    std::ranges::sort(events_, {}, &Event::time_ns);
    size_t missing = meeting.calls.size();
    int64_t now_ns = events_.front().time_ns;
    double waiting = 0;
    double cost_of_each = 0;
    for (const Event& event : events_) {
      cost_of_each += std::max(waiting, 0.0) * (event.time_ns - now_ns) / missing;
      now_ns = event.time_ns;
      waiting += event.weight;
      if (event.arrival == nullptr) continue;
      if (cost_of_each > 0) charge(*event.arrival, cost_of_each);
      if (--missing == 0) return;
    }
  }

  void charge(const RecordedCall& call, double cost) {
    const RankWaits& rank = waits_.ranks[call.rank];
    const Delay& delay = delays_[call.rank][rank.index_of(call)];
    caused_[call.rank] += cost * (1 - delay.inherited);
    if (delay.inherited == 0) return;
    const double weight =
        cost * delay.inherited /
        (rank.waited_before(delay.end_wait) - rank.waited_before(delay.first_wait));
    for (int index = delay.first_wait; index < delay.end_wait; ++index) {
      weights_[call.rank][index] += weight;
    }
  }

  const Waits& waits_;
  const Delays& delays_;
  std::vector<const TimedMeeting*> order_;
  // By rank and wait, the cost of a nanosecond of it that has not been charged yet.
  std::vector<std::vector<double>> weights_;
  std::vector<double> caused_;
  std::vector<Event> events_;
};

}  // namespace

int64_t Delay::own_ns() const {
  return static_cast<int64_t>(
      std::min(length_ns * (1 - inherited), static_cast<double>(kEndOfTime)));
}

Delays find_delays(const Waits& waits) {
  Delays delays;
  for (const RankWaits& rank : waits.ranks) delays.emplace_back(rank.meeting_of_call.size());
  for (const TimedMeeting& meeting : waits.meetings) {
    const RecordedCall* early = meeting.compared ? first_to_wait(waits, meeting) : nullptr;
    if (early == nullptr) continue;
    for (const RecordedCall* call : meeting.calls) {
      delays[call->rank][waits.ranks[call->rank].index_of(*call)] =
          explain_delay(waits, *call, *early);
    }
  }
  return delays;
}

std::vector<double> charge_waits(const Waits& waits, const Delays& delays) {
  WaitCharger charger(waits, delays);
  for (int round = 0; round < kMostChargingRounds; ++round) {
    if (!charger.charge_round()) break;
  }
  return std::move(charger).caused();
}

}  // namespace funcol::tools::flight
