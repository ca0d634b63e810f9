#include "trace/roll_call.h"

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

// Gives each call's fingerprint, or none for a refused call, since those match each other.
auto side_finder(Meeting meeting) {
  // Until it has finished, a refused call shows only by its fingerprint.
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

RollCall take_roll(const History& history, Meeting meeting, int64_t moment_ns) {
  const auto arrived = [&](const RecordedCall* call) {
    return took_its_place(*call) && call->called_ns <= moment_ns;
  };
  RollCall roll;
  const bool any_arrived = std::ranges::any_of(meeting, arrived);
  for (const RecordedCall* call : meeting) {
    if (arrived(call) || !any_arrived) {
      roll.present.push_back(call);
    } else {
      const bool late = call->called_ns > moment_ns;
      roll.absent.push_back({call->rank, late ? Role::kCalledTooLate : Role::kNeverBegan, call});
    }
  }
  // A call succeeds only if every rank makes it, whatever the records lack.
  if (any_in_state(meeting, CallState::kOk) && !any_in_state(meeting, CallState::kFailed)) {
    return roll;
  }

  const CallLane& lane = history.lanes.at(meeting.front()->lane);
  const int64_t first_call_ns = std::ranges::min(meeting, {}, &RecordedCall::called_ns)->called_ns;
  auto next = meeting.begin();
  for (const int rank : lane.members) {
    if (next != meeting.end() && (*next)->rank == rank) {
      ++next;
      continue;
    }
    // If it has later calls, then its ring has dropped this one.
    const auto reached = lane.reached.find(rank);
    if (reached != lane.reached.end() && reached->second > meeting.front()->number) continue;
    const Record* record = history.record_of(rank);
    if (record == nullptr) {
      roll.absent.push_back({rank, Role::kNoFile});
      continue;
    }
    const bool ends = !record->flaws.empty() || record->header.written_ns < first_call_ns;
    roll.absent.push_back({rank, ends ? Role::kRecordEnds : Role::kNeverCalled,
                           last_call_before(*record, moment_ns)});
  }
  std::ranges::sort(roll.absent, {}, &Absence::rank);
  return roll;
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

bool any_in_state(Meeting meeting, CallState state) {
  return std::ranges::any_of(meeting, [&](const auto* call) { return call->state == state; });
}

}  // namespace funcol::tools::flight
