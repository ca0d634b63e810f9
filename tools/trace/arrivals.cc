#include "trace/arrivals.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "diagnostics/arrival.h"

namespace funcol::tools::flight {
namespace {

using detail::Arrival;

const RecordedCall* last_call_before(const Record& record, int64_t moment_ns) {
  const auto found = std::find_if(record.calls.rbegin(), record.calls.rend(),
                                  [&](const auto& call) { return call.called_ns <= moment_ns; });
  return found == record.calls.rend() ? nullptr : &*found;
}

// What the records tell of a rank that has no call in the meeting.
detail::ArrivalEvidence evidence_of(const History& history, Meeting meeting, int rank) {
  const std::map<int, int64_t>& reached = history.queues.at(meeting.front()->queue).reached;
  const Record* record = history.record_of(rank);
  if (record == nullptr) return {.silent = true};
  // If the rank has later calls, then its ring has dropped this call.
  if (reached.contains(rank) && reached.at(rank) > meeting.front()->number)
    return {.arrived = true};
  // A damaged record may lack any call.
  if (!record->flaws.empty()) return {};
  return {.as_of = absl::Nanoseconds(record->header.written_ns)};
}

}  // namespace

Arrivals find_arrivals(const History& history, Meeting meeting, int64_t moment_ns) {
  const auto arrived = [&](const RecordedCall* call) {
    // Such a message only shares its number with the one that the other end waits in.
    if (call->unmatched() && !call->awaited) return false;
    return (call->began || call->state == CallState::kRefused || call->state == CallState::kOk) &&
           call->called_ns <= moment_ns;
  };
  Arrivals arrivals;
  const bool any_arrived = std::ranges::any_of(meeting, arrived);
  for (const RecordedCall* call : meeting) {
    if (arrived(call) || !any_arrived) {
      arrivals.present.push_back(call);
    } else {
      const bool late = call->called_ns > moment_ns;
      arrivals.absent.push_back(
          {call->rank, late ? Role::kCalledTooLate : Role::kNeverBegan, call});
    }
  }
  arrivals.mismatched = is_mismatch(arrivals.present);
  // A call succeeds only if every rank makes it, whatever the records lack.
  if (any_in_state(meeting, CallState::kOk) && !any_in_state(meeting, CallState::kFailed)) {
    return arrivals;
  }

  const absl::Duration first_call = absl::Nanoseconds(first_call_ns(meeting));
  auto next = meeting.begin();
  for (const int rank : history.queues.at(meeting.front()->queue).members) {
    if (next != meeting.end() && (*next)->rank == rank) {
      ++next;
      continue;
    }
    const Arrival arrival = detail::judge_arrival(evidence_of(history, meeting, rank), first_call);
    if (arrival == Arrival::kSilent) {
      arrivals.absent.push_back({rank, Role::kNoFile});
    } else if (arrival != Arrival::kArrived) {
      arrivals.absent.push_back(
          {rank, arrival == Arrival::kAbsent ? Role::kNeverCalled : Role::kRecordEnds,
           last_call_before(*history.record_of(rank), moment_ns)});
    }
  }
  std::ranges::sort(arrivals.absent, {}, &Attendance::rank);
  return arrivals;
}

std::vector<std::vector<const RecordedCall*>> sides_of(Meeting meeting) {
  // A refused call that has not finished shows only by its fingerprint.
  const auto model = std::ranges::find_if(meeting, [](const RecordedCall* call) {
    return call->state == CallState::kRefused && call->began;
  });
  std::vector<std::vector<const RecordedCall*>> sides;
  // By fingerprint. Refused calls match each other, and have the empty key.
  std::map<std::optional<uint64_t>, size_t> places;
  for (const RecordedCall* call : meeting) {
    if (call->unmatched() || (!call->began && call->state != CallState::kRefused)) continue;
    const bool refused = call->state == CallState::kRefused ||
                         (call->state == CallState::kPending && model != meeting.end() &&
                          call->fingerprint == (*model)->fingerprint);
    const auto [place, is_new] =
        places.try_emplace(refused ? std::nullopt : std::optional(call->fingerprint), sides.size());
    if (is_new) sides.emplace_back();
    sides[place->second].push_back(call);
  }
  std::ranges::sort(
      sides, {}, [](const auto& side) { return std::pair(-std::ssize(side), side.front()->rank); });
  return sides;
}

int64_t first_call_ns(Meeting meeting) {
  return std::ranges::min(meeting, {}, &RecordedCall::called_ns)->called_ns;
}

bool any_in_state(Meeting meeting, CallState state) {
  return std::ranges::any_of(meeting, [&](const auto* call) { return call->state == state; });
}

}  // namespace funcol::tools::flight
