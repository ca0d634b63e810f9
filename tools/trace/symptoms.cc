#include "trace/symptoms.h"

#include <algorithm>
#include <utility>

#include "trace/arrivals.h"

namespace funcol::tools::flight {
namespace {

using enum absl::StatusCode;

// One failure reaches other queues within this time, under the same code and in no fixed order.
constexpr int64_t kSpreadNs = 1'000'000'000;
// A rank looks for its blocked threads every few milliseconds, but a busy machine can delay that.
constexpr int64_t kUnseenWaitNs = 250'000'000;

std::optional<Symptom> failure_in(Meeting meeting) {
  std::optional<Symptom> symptom;
  for (const RecordedCall* call : meeting) {
    // A receive that was cancelled with its group failed nothing.
    if (call->words->failure_code == kCancelled) continue;
    if (call->state == CallState::kFailed && (!symptom || call->finished_ns < symptom->moment_ns)) {
      symptom = {meeting, call->finished_ns, call->words->failure_code};
    }
  }
  if (!is_mismatch(meeting)) return symptom;
  const int64_t last_call_ns = std::ranges::max(meeting, {}, &RecordedCall::called_ns)->called_ns;
  return Symptom{meeting, symptom ? symptom->moment_ns : last_call_ns, kFailedPrecondition};
}

// The first failure, and then the failures that it may have spread to or from.
std::vector<Symptom> first_failures(const History& history) {
  std::vector<Symptom> symptoms;
  for (const auto& [key, queue] : history.queues) {
    for (const auto& [number, meeting] : queue.meetings) {
      if (const std::optional<Symptom> symptom = failure_in(meeting)) {
        symptoms.push_back(*symptom);
        break;
      }
    }
  }
  if (symptoms.empty()) return symptoms;
  std::ranges::sort(symptoms, {}, [](const Symptom& symptom) {
    return std::pair(symptom.moment_ns, symptom.meeting.front()->queue);
  });
  std::erase_if(symptoms, [first = symptoms.front()](const Symptom& symptom) {
    return symptom.code != first.code || symptom.moment_ns - first.moment_ns > kSpreadNs;
  });
  return symptoms;
}

// The first pending call of each queue, after the last that any rank finished.
std::vector<Symptom> pending_calls(const History& history) {
  std::vector<Symptom> symptoms;
  for (const auto& [key, queue] : history.queues) {
    std::optional<Meeting> first;
    for (const auto& [number, meeting] : queue.meetings) {
      if (any_in_state(meeting, CallState::kOk)) {
        first.reset();
      } else if (!first && any_in_state(meeting, CallState::kPending)) {
        first = meeting;
      }
    }
    if (first) symptoms.push_back({*first});
  }
  return symptoms;
}

bool is_stuck(const History& history, const Symptom& symptom) {
  const Arrivals arrivals = find_arrivals(history, symptom.meeting, symptom.moment_ns);
  const int64_t last_call_ns =
      std::ranges::max(arrivals.present, {}, &RecordedCall::called_ns)->called_ns;
  return std::ranges::any_of(arrivals.present, [&](const RecordedCall* call) {
    if (call->state == CallState::kRefused) return false;
    const int64_t until_ns = call->state == CallState::kPending
                                 ? history.record_of(call->rank)->header.written_ns
                                 : call->finished_ns;
    return until_ns - (arrivals.absent.empty() ? last_call_ns : call->called_ns) >= kLeastStuckNs;
  });
}

}  // namespace

std::vector<Symptom> find_symptoms(const History& history, absl::StatusCode reported,
                                   int64_t& in_progress) {
  std::vector<Symptom> symptoms = first_failures(history);
  if (!symptoms.empty()) return symptoms;
  std::vector<Symptom> pending = pending_calls(history);
  // A record can be written between a group's failure and the end of its calls. If the failure was
  // over a missing rank, then the calls that miss a rank count however briefly they have waited.
  if (reported == kDeadlineExceeded || reported == kUnavailable) {
    for (const Symptom& call : pending) {
      if (find_arrivals(history, call.meeting, call.moment_ns).absent.empty()) continue;
      symptoms.push_back({.meeting = call.meeting, .code = reported});
    }
  }
  if (!symptoms.empty()) return symptoms;
  in_progress = std::erase_if(pending, [&](auto& call) { return !is_stuck(history, call); });
  return pending;
}

void prefer_awaited(const History& history, std::vector<Symptom>& symptoms) {
  const absl::StatusCode code = symptoms.front().code;
  if (code != kOk && code != kDeadlineExceeded && code != kAborted) return;
  const auto only_posted = [&, moment_ns = symptoms.front().moment_ns](const Symptom& symptom) {
    return std::ranges::none_of(symptom.meeting, [&](const RecordedCall* call) {
      return since_awaited(history, *call, moment_ns).has_value();
    });
  };
  if (!std::ranges::all_of(symptoms, only_posted)) std::erase_if(symptoms, only_posted);
}

bool may_be_held_up(const History& history, const Symptom& symptom) {
  return symptom.code == kOk || symptom.code == kDeadlineExceeded || symptom.code == kUnavailable ||
         (symptom.code == kAborted && is_stuck(history, symptom));
}

std::optional<int64_t> since_awaited(const History& history, const RecordedCall& call,
                                     int64_t moment_ns) {
  const Header& header = history.record_of(call.rank)->header;
  if (!header.notes_waits) return 0;
  const int64_t end_ns = call.state == CallState::kPending ? header.written_ns : call.finished_ns;
  const int64_t age_ns = std::min(moment_ns, end_ns) - call.called_ns;
  if (!call.awaited) return age_ns < kUnseenWaitNs ? std::optional(kUnseenWaitNs) : std::nullopt;
  if (call.waited_from_ns - kUnseenWaitNs > age_ns || age_ns - kSpreadNs > call.waited_until_ns) {
    return std::nullopt;
  }
  // A wait that began after the moment is a poor sign of where the thread was at it.
  if (call.waited_from_ns > age_ns) return kUnseenWaitNs;
  return age_ns > call.waited_until_ns ? age_ns - call.waited_until_ns : 0;
}

}  // namespace funcol::tools::flight
