#include "trace/arrivals.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

namespace funcol::tools::flight {
namespace {

bool took_its_place(const RecordedCall& call) {
  return call.began || call.state == CallState::kRefused || call.state == CallState::kOk;
}

bool has_side(const RecordedCall& call) { return call.began || call.state == CallState::kRefused; }

// Gives each call's fingerprint, or none for a refused call, since refused calls match each other.
auto side_finder(Meeting meeting) {
  // A refused call that has not finished shows only by its fingerprint.
  const auto refused = std::ranges::find_if(meeting, [](const RecordedCall* call) {
    return call->state == CallState::kRefused && call->began;
  });
  return [model = refused == meeting.end() ? nullptr : *refused](const RecordedCall& call) {
    const bool is_refused = call.state == CallState::kRefused ||
                            (call.state == CallState::kPending && model != nullptr &&
                             call.fingerprint == model->fingerprint);
    return is_refused ? std::nullopt : std::optional(call.fingerprint);
  };
}

const RecordedCall* last_call_before(const Record& record, int64_t moment_ns) {
  const auto found = std::find_if(record.calls.rbegin(), record.calls.rend(),
                                  [&](const auto& call) { return call.called_ns <= moment_ns; });
  return found == record.calls.rend() ? nullptr : &*found;
}

}  // namespace

Arrivals find_arrivals(const History& history, Meeting meeting, int64_t moment_ns) {
  const auto arrived = [&](const RecordedCall* call) {
    return took_its_place(*call) && call->called_ns <= moment_ns;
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
  // A call succeeds only if every rank makes it, whatever the records lack.
  if (any_in_state(meeting, CallState::kOk) && !any_in_state(meeting, CallState::kFailed)) {
    return arrivals;
  }

  const RecordedQueue& queue = history.queues.at(meeting.front()->queue);
  const int64_t first_ns = first_call_ns(meeting);
  auto next = meeting.begin();
  for (const int rank : queue.members) {
    if (next != meeting.end() && (*next)->rank == rank) {
      ++next;
      continue;
    }
    // If the rank has later calls, then its ring has dropped this call.
    const auto reached = queue.reached.find(rank);
    if (reached != queue.reached.end() && reached->second > meeting.front()->number) continue;
    const Record* record = history.record_of(rank);
    if (record == nullptr) {
      arrivals.absent.push_back({rank, Role::kNoFile});
      continue;
    }
    const bool ends = !record->flaws.empty() || record->header.written_ns < first_ns;
    arrivals.absent.push_back({rank, ends ? Role::kRecordEnds : Role::kNeverCalled,
                               last_call_before(*record, moment_ns)});
  }
  std::ranges::sort(arrivals.absent, {}, &Absence::rank);
  return arrivals;
}

std::vector<std::vector<const RecordedCall*>> sides_of(Meeting meeting) {
  const auto side_of = side_finder(meeting);
  std::vector<std::vector<const RecordedCall*>> sides;
  std::map<std::optional<uint64_t>, size_t> places;
  for (const RecordedCall* call : meeting) {
    if (!has_side(*call)) continue;
    const auto [place, is_new] = places.try_emplace(side_of(*call), sides.size());
    if (is_new) sides.emplace_back();
    sides[place->second].push_back(call);
  }
  std::ranges::sort(
      sides, {}, [](const auto& side) { return std::pair(-std::ssize(side), side.front()->rank); });
  return sides;
}

bool is_mismatch(Meeting meeting) {
  const auto side_of = side_finder(meeting);
  const RecordedCall* first = nullptr;
  for (const RecordedCall* call : meeting) {
    if (!has_side(*call)) continue;
    if (first == nullptr) first = call;
    if (side_of(*call) != side_of(*first)) return true;
  }
  return false;
}

int64_t first_call_ns(Meeting meeting) {
  return std::ranges::min(meeting, {}, &RecordedCall::called_ns)->called_ns;
}

bool any_in_state(Meeting meeting, CallState state) {
  return std::ranges::any_of(meeting, [&](const auto* call) { return call->state == state; });
}

}  // namespace funcol::tools::flight
