// What ranks do after a failure is mostly a result of it. So the search looks at the job as it
// stood at the first failure, and follows each missing rank to what that rank was waiting for.
#include "trace/divergence.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <map>
#include <tuple>
#include <utility>

#include "diagnostics/wait_graph.h"
#include "trace/symptoms.h"

namespace funcol::tools::flight {
namespace {

using detail::WaitGraph;

// Gathers ranks that did the same into parties.
std::vector<Party> parties_of(const std::vector<Attendance>& ranks) {
  std::vector<Party> parties;
  std::map<std::pair<Role, Wording>, size_t> places;
  for (const auto& [rank, role, call] : ranks) {
    Wording words = call == nullptr ? Wording() : *call->words;
    words.outcome.clear();
    words.failure_code = absl::StatusCode::kOk;
    const auto [place, is_new] = places.try_emplace({role, std::move(words)}, parties.size());
    if (is_new) parties.push_back({role, {}, call});
    parties[place->second].ranks.push_back(rank);
  }
  return parties;
}

// `absent` are the missing ranks to show, before the `present` calls.
Divergence describe(Finding finding, Meeting present, std::vector<Attendance> absent) {
  const auto* failed = std::ranges::find(present, CallState::kFailed, &RecordedCall::state);
  for (const RecordedCall* call : present) absent.push_back({call->rank, Role::kCalled, call});
  return {.finding = finding,
          .call = failed == present.end() ? present.front() : *failed,
          .parties = parties_of(absent)};
}

Divergence mismatch_at(Meeting meeting) {
  const std::vector<std::vector<const RecordedCall*>> sides = sides_of(meeting);
  Divergence found{Finding::kMismatch, sides[0].front()};
  for (const std::vector<const RecordedCall*>& side : sides) {
    // The summaries within a side may rightly differ, so the first stands for all.
    Party& party = found.parties.emplace_back(Party{Role::kCalled, {}, side.front()});
    for (const RecordedCall* call : side) party.ranks.push_back(call->rank);
    if (side.size() > sides[1].size()) continue;
    found.culprits.insert(found.culprits.end(), party.ranks.begin(), party.ranks.end());
  }
  return found;
}

// Builds the WaitGraph of the job as it stood at the first symptom, and weighs the causes in it.
class CauseSearch {
 public:
  CauseSearch(const History& history, const Symptom& first)
      : history_(history),
        moment_ns_(first.moment_ns),
        lost_rank_(first.code == absl::StatusCode::kUnavailable) {}

  Divergence run(const std::vector<Symptom>& symptoms) && {
    std::vector<WaitGraph::WaitId> roots;
    for (const Symptom& symptom : symptoms) {
      offer_symptom(symptom);
      if (may_be_held_up(history_, symptom)) roots.push_back(wait_of(symptom.meeting));
    }
    for (const Record& record : history_.records) {
      const RecordedCall* call = find_blocking_call(record);
      if (call == nullptr) continue;
      blocked_in_[call->rank] = call;
      graph_.block(call->rank, wait_of(history_.meeting_of(*call)));
    }
    const WaitGraph::Verdict verdict = graph_.follow(roots);
    for (const WaitGraph::WaitId wait : verdict.waits) {
      const Arrivals& arrivals = arrivals_[wait];
      if (!arrivals.mismatched) {
        offer_absent(arrivals);
      } else if (beats(Weight::kMismatch, moment_ns_)) {
        best_ = mismatch_at(arrivals.present);
      }
    }
    if (!verdict.path.empty())
      offer_cycle(absl::MakeSpan(verdict.path).subspan(verdict.cycle_start));

    std::ranges::sort(best_.culprits);
    best_.culprits.erase(std::ranges::unique(best_.culprits).begin(), best_.culprits.end());
    std::ranges::set_difference(verdict.bystanders, best_.culprits,
                                std::back_inserter(best_.bystanders));
    return std::move(best_);
  }

 private:
  // A cause explains any cause that is listed after it.
  enum class Weight {
    kMismatch,
    kNoFile,
    kLostAfterItsRecord,
    kCycle,
    kAbsent,
    kRecordEnds,
    kFailureInFull,
    kFailure,
    kNothing,
  };

  // Adds the meeting to the graph, if it is new.
  WaitGraph::WaitId wait_of(Meeting meeting) {
    const auto [known, is_new] = waits_.try_emplace(meeting.front(), arrivals_.size());
    if (!is_new) return known->second;
    const Arrivals& arrivals = arrivals_.emplace_back(find_arrivals(history_, meeting, moment_ns_));
    // A mismatch is a cause in itself, so the search goes no further.
    if (arrivals.mismatched) return graph_.add_wait({});
    std::vector<int> missing(arrivals.absent.size());
    std::ranges::transform(arrivals.absent, missing.begin(), &Attendance::rank);
    return graph_.add_wait(std::move(missing));
  }

  // Of a rank's open calls that cannot finish, the call that a thread was last seen blocked in. The
  // newest wins a tie.
  const RecordedCall* find_blocking_call(const Record& record) {
    const RecordedCall* blocking = nullptr;
    int64_t least_ns = kEndOfTime;
    for (auto call = record.calls.rbegin(); call != record.calls.rend(); ++call) {
      const bool open = call->state == CallState::kPending || call->state == CallState::kFailed ||
                        (call->state == CallState::kOk && call->finished_ns > moment_ns_);
      if (!open || !call->began || call->called_ns > moment_ns_) continue;
      const int64_t unseen_ns = since_awaited(history_, *call, moment_ns_).value_or(kEndOfTime);
      if (unseen_ns >= least_ns) continue;
      const Arrivals& arrivals = arrivals_[wait_of(history_.meeting_of(*call))];
      if (arrivals.mismatched || !arrivals.absent.empty() || call->state == CallState::kFailed) {
        blocking = &*call;
        least_ns = unseen_ns;
      }
    }
    return blocking;
  }

  // Offers the call itself as the cause, blaming nobody.
  void offer_symptom(const Symptom& symptom) {
    const Arrivals& arrivals = arrivals_[wait_of(symptom.meeting)];
    if (is_mismatch(symptom.meeting)) {
      if (beats(Weight::kMismatch, symptom.moment_ns)) best_ = mismatch_at(symptom.meeting);
      return;
    }
    const bool in_full = arrivals.absent.empty() && arrivals.present.front()->began;
    const Weight weight = in_full ? Weight::kFailureInFull : Weight::kFailure;
    if (!beats(weight, first_call_ns(arrivals.present))) return;
    best_ = describe(symptom.code == absl::StatusCode::kOk ? Finding::kStuck : Finding::kFailure,
                     arrivals.present, arrivals.absent);
  }

  Weight weight_of(Role role) const {
    if (role == Role::kNoFile) return Weight::kNoFile;
    if (role != Role::kRecordEnds) return Weight::kAbsent;
    return lost_rank_ ? Weight::kLostAfterItsRecord : Weight::kRecordEnds;
  }

  void offer_absent(const Arrivals& arrivals) {
    std::vector<Attendance> blamed = arrivals.absent;
    std::erase_if(blamed,
                  [&](const Attendance& absence) { return blocked_in_.contains(absence.rank); });
    Weight weight = Weight::kNothing;
    for (const Attendance& absence : blamed) weight = std::min(weight, weight_of(absence.role));
    if (blamed.empty() || !beats(weight, first_call_ns(arrivals.present))) return;
    // A lost rank fails a call at once, while others may still be on their way to it.
    const Weight lightest = lost_rank_ ? weight : std::max(weight, Weight::kAbsent);
    std::erase_if(blamed,
                  [&](const Attendance& absence) { return weight_of(absence.role) > lightest; });
    best_ = describe(weight == Weight::kAbsent ? Finding::kAbsent : Finding::kNoRecord,
                     arrivals.present, blamed);
    for (const Attendance& absence : blamed) best_.culprits.push_back(absence.rank);
  }

  void offer_cycle(absl::Span<const WaitGraph::Edge> cycle) {
    if (!beats(Weight::kCycle, 0)) return;
    best_ = {Finding::kCycle};
    for (const WaitGraph::Edge& edge : cycle) {
      best_.parties.push_back({Role::kWaiting, {edge.rank}, blocked_in_.at(edge.rank)});
      best_.culprits.push_back(edge.rank);
    }
    const auto called_ns = [](const Party& party) { return party.call->called_ns; };
    std::ranges::rotate(best_.parties, std::ranges::min_element(best_.parties, {}, called_ns));
    best_.call = best_.parties.front().call;
  }

  // If this returns true, the caller replaces `best_`. Of equal weights the earlier wins.
  bool beats(Weight weight, int64_t time_ns) {
    if (std::pair(weight, time_ns) >= best_order_) return false;
    best_order_ = {weight, time_ns};
    return true;
  }

  const History& history_;
  int64_t moment_ns_;
  bool lost_rank_;
  WaitGraph graph_;
  // By a meeting's first call.
  std::map<const RecordedCall*, WaitGraph::WaitId> waits_;
  // By WaitId.
  std::deque<Arrivals> arrivals_;
  // By rank, for the ranks that were blocked in a call.
  std::map<int, const RecordedCall*> blocked_in_;
  Divergence best_;
  std::pair<Weight, int64_t> best_order_ = {Weight::kNothing, 0};
};

// A rank that skips a call goes unnoticed for as long as its next calls happen to match.
const RecordedCall* start_of_drift(const History& history, const RecordedCall& call) {
  if (call.queue.is_messages()) return nullptr;
  const RecordedCall* since = nullptr;
  for (const auto& [number, meeting] : history.queues.at(call.queue).meetings) {
    if (number >= call.number) break;
    const Wording& first = *meeting.front()->words;
    const auto odd = std::ranges::find_if(meeting, [&](const RecordedCall* other) {
      return other->words->line != first.line || other->words->file != first.file;
    });
    if (odd == meeting.end()) {
      since = nullptr;
    } else if (since == nullptr) {
      since = *odd;
    }
  }
  return since;
}

// The first record of a failure to be written, preferring ranks that made the call at issue.
const Record* witness_of(const History& history, Meeting at_issue) {
  const auto order = [&](const Record& record) {
    const bool saw_it =
        std::ranges::binary_search(at_issue, record.header.rank, {}, &RecordedCall::rank);
    return std::tuple(record.header.failure.empty(),
                      record.header.failure_code == absl::StatusCode::kOk, !saw_it,
                      record.header.written_ns);
  };
  const Record& first = *std::ranges::min_element(history.records, {}, order);
  return first.header.failure.empty() ? nullptr : &first;
}

}  // namespace

Divergence find_divergence(const History& history) {
  const Record* witness = witness_of(history, {});
  const auto reported = witness != nullptr ? witness->header.failure_code : absl::StatusCode::kOk;
  int64_t in_progress = 0;
  std::vector<Symptom> symptoms = find_symptoms(history, reported, in_progress);
  if (symptoms.empty()) {
    return {.finding = witness != nullptr ? Finding::kFailure : Finding::kNone,
            .witness = witness,
            .in_progress = in_progress};
  }
  CauseSearch search(history, symptoms.front());
  prefer_awaited(history, symptoms);
  Divergence found = std::move(search).run(symptoms);
  found.out_of_step_since = start_of_drift(history, *found.call);
  found.witness = witness_of(history, history.meeting_of(*found.call));
  found.in_progress = in_progress;
  return found;
}

}  // namespace funcol::tools::flight
