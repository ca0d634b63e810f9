#include "trace/waits.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

namespace funcol::tools::flight {
namespace {

// A rank notes a blocked thread after about 10 ms, but a busy machine can delay that.
constexpr int64_t kUsualNoteDelayNs = 20'000'000;
constexpr int64_t kLongestNoteDelayNs = 250'000'000;

// What the notes of blocked threads, taken over all ranks, say about each kind of call.
class BlockingNotes {
 public:
  explicit BlockingNotes(const History& history) {
    for (const Record& record : history.records) {
      for (const RecordedCall& call : record.calls) {
        if (call.awaited) seen_.insert(family_of(call));
        if (call.finished_ns - call.called_ns <= kUsualNoteDelayNs) continue;
        auto& [all, at_once] = long_calls_[{call.queue.group, call.words->name}];
        ++all;
        if (call.awaited && call.waited_from_ns <= kUsualNoteDelayNs) ++at_once;
      }
    }
  }

  // If not, the lack of a note says nothing: a thread that waits for a GPU is not blocked in
  // funcol, and release 0.1.0 made no notes.
  bool apply_to(const RecordedCall& call) const { return seen_.contains(family_of(call)); }

  // Whether threads often block in such a call as soon as they have made it.
  bool is_blocking(const RecordedCall& call) const {
    const auto found = long_calls_.find({call.queue.group, call.words->name});
    return found != long_calls_.end() && 10 * found->second.second >= found->second.first;
  }

 private:
  // A group's key and a call's name.
  using Kind = std::pair<uint64_t, std::string_view>;

  // Sends and receives count together, since often only one end ever blocks.
  static Kind family_of(const RecordedCall& call) {
    return {call.queue.group, call.queue.is_messages() ? std::string_view() : call.words->name};
  }

  std::set<Kind> seen_;
  std::map<Kind, std::pair<int64_t, int64_t>> long_calls_;
};

TimedMeeting time_meeting(const RecordedQueue& queue, Meeting calls) {
  // The rings start at different calls, and a rank that is left out may have been the last.
  TimedMeeting meeting{.calls = calls,
                       .queue = &queue,
                       .compared = calls.size() >= std::max<size_t>(queue.reached.size(), 2) &&
                                   calls.front()->rank != calls.back()->rank,
                       .last_call_ns = -kEndOfTime};
  int64_t first_call = kEndOfTime;
  int64_t first_finish = kEndOfTime;
  for (const RecordedCall* call : calls) {
    if (call->state != CallState::kOk) meeting.compared = false;
    first_call = std::min(first_call, call->called_ns);
    first_finish = std::min(first_finish, call->finished_ns);
    meeting.last_call_ns = std::max(meeting.last_call_ns, call->called_ns);
  }
  meeting.synchronised = meeting.compared && meeting.last_call_ns - first_call < kLeastDelayNs;
  meeting.end_ns = calls.size() < queue.members.size()
                       ? std::max(meeting.last_call_ns, first_finish)
                       : meeting.last_call_ns;
  return meeting;
}

// When a thread began to be blocked in the call, if it was between the two moments. It is taken to
// have been blocked for up to `unnoted_ns` without a note.
std::optional<int64_t> blocked_from(const RecordedCall& call, int64_t from_ns, int64_t until_ns,
                                    int64_t unnoted_ns) {
  if (from_ns >= until_ns) return std::nullopt;
  if (until_ns - from_ns <= unnoted_ns) return from_ns;
  const int64_t pending_ns = from_ns - call.called_ns;
  if (!call.awaited || call.waited_until_ns < pending_ns) return std::nullopt;
  if (call.waited_from_ns - pending_ns <= unnoted_ns) return from_ns;
  const int64_t start_ns = call.called_ns + call.waited_from_ns - kUsualNoteDelayNs / 2;
  return start_ns < until_ns ? std::optional(start_ns) : std::nullopt;
}

// The last stretch in which a call was pending for other ranks. A rank that makes a call is
// running, so the stretch starts at the rank's latest call.
struct PendingSpan {
  const RecordedCall* call = nullptr;
  const RecordedCall* latest_call = nullptr;
  int64_t end_ns = 0;
};

// By rising end.
std::vector<PendingSpan> pending_spans(const RankWaits& rank,
                                       const std::vector<TimedMeeting>& meetings) {
  std::vector<const RecordedCall*> by_time;
  by_time.reserve(rank.record->calls.size());
  for (const RecordedCall& call : rank.record->calls) by_time.push_back(&call);
  std::ranges::sort(by_time, {},
                    [](const RecordedCall* call) { return std::pair(call->called_ns, call); });
  std::vector<PendingSpan> spans;
  for (const RecordedCall* call : by_time) {
    const TimedMeeting& meeting = meetings[rank.meeting_of_call[rank.index_of(*call)]];
    const int64_t end_ns =
        std::min(call->finished_ns, meeting.compared ? meeting.end_ns : kEndOfTime);
    if (call->state == CallState::kPending || end_ns <= call->called_ns) continue;
    const auto next = std::ranges::lower_bound(by_time, end_ns, {}, &RecordedCall::called_ns);
    spans.push_back({call, *std::prev(next), end_ns});
  }
  std::ranges::sort(spans, {}, [](const PendingSpan& span) {
    return std::tuple(span.end_ns, span.call->called_ns, span.call);
  });
  return spans;
}

// The queues in which the rank often leaves a call pending while it gets on with other work.
std::set<QueueKey> queues_posted_ahead(const std::vector<PendingSpan>& spans) {
  constexpr int64_t kLeastWorkNs = 1'000'000;
  std::map<QueueKey, std::pair<int, int>> counts;
  for (const auto& [call, latest_call, end_ns] : spans) {
    auto& [all, ahead] = counts[call->queue];
    ++all;
    if (latest_call->queue != call->queue &&
        latest_call->called_ns - call->called_ns > kLeastWorkNs)
      ++ahead;
  }
  std::set<QueueKey> queues;
  for (const auto& [queue, count] : counts) {
    if (10 * count.second >= count.first) queues.insert(queue);
  }
  return queues;
}

// Time in which several calls were pending goes to the one that ended first.
void list_waits(RankWaits& rank, std::vector<TimedMeeting>& meetings, const BlockingNotes& notes) {
  const std::vector<PendingSpan> spans = pending_spans(rank, meetings);
  const std::set<QueueKey> posted_ahead = queues_posted_ahead(spans);
  Wait last{-kEndOfTime, -kEndOfTime};
  for (const auto& [call, latest_call, end_ns] : spans) {
    const bool notes_apply = notes.apply_to(*call);
    const bool ahead = posted_ahead.contains(call->queue);
    int64_t unnoted_ns = kEndOfTime;
    if (notes_apply)
      unnoted_ns = !ahead && notes.is_blocking(*call) ? kLongestNoteDelayNs : kUsualNoteDelayNs;
    const std::optional<int64_t> start_ns =
        blocked_from(*call, std::max(latest_call->called_ns, last.end_ns), end_ns, unnoted_ns);
    if (!start_ns) continue;
    const bool continues = *start_ns == last.end_ns && latest_call->called_ns < last.end_ns;
    last = {*start_ns, end_ns, continues ? last.idle_since_ns : *start_ns,
            last.earlier_ns + last.length_ns()};
    rank.wait_of_call[rank.index_of(*call)] = std::ssize(rank.waits);
    rank.waits.push_back(last);

    TimedMeeting& meeting = meetings[rank.meeting_of_call[rank.index_of(*call)]];
    if (meeting.compared && last.length_ns() >= kLeastDelayNs) meeting.synchronised = true;
    const bool may_have_computed =
        ahead && !call->awaited && (notes_apply || call->queue.is_messages());
    const int64_t certain_until_ns =
        meeting.compared && !may_have_computed ? meeting.last_call_ns : *start_ns;
    rank.doubtful_ns += end_ns - std::clamp(certain_until_ns, *start_ns, end_ns);
  }
  rank.waits.shrink_to_fit();
}

}  // namespace

int RankWaits::first_wait_from(int64_t moment_ns) const {
  return std::ranges::lower_bound(waits, moment_ns, {}, &Wait::start_ns) - waits.begin();
}

int64_t RankWaits::waited_before(int index) const {
  return index == 0 ? 0 : waits[index - 1].earlier_ns + waits[index - 1].length_ns();
}

const Wait* Waits::wait_in(const RecordedCall& call) const {
  const RankWaits& rank = ranks[call.rank];
  const int index = rank.wait_of_call[rank.index_of(call)];
  return index == kNoWait ? nullptr : &rank.waits[index];
}

Waits find_waits(const History& history) {
  Waits found;
  found.ranks.resize(history.records.back().header.rank + 1);
  for (const Record& record : history.records) {
    RankWaits& rank = found.ranks[record.header.rank];
    rank.record = &record;
    rank.meeting_of_call.resize(record.calls.size());
    rank.wait_of_call.resize(record.calls.size(), kNoWait);
  }
  for (const auto& [key, queue] : history.queues) {
    for (const auto& [number, calls] : queue.meetings) {
      for (const RecordedCall* call : calls) {
        RankWaits& rank = found.ranks[call->rank];
        rank.meeting_of_call[rank.index_of(*call)] = std::ssize(found.meetings);
      }
      found.meetings.push_back(time_meeting(queue, calls));
    }
  }
  const BlockingNotes notes(history);
  for (const Record& record : history.records) {
    list_waits(found.ranks[record.header.rank], found.meetings, notes);
  }
  return found;
}

}  // namespace funcol::tools::flight
