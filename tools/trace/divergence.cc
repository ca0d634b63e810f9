// What ranks do after a failure is mostly a result of it. So the search looks at the job as it
// stood at the first failure, and follows each missing rank to what that rank was waiting for.
#include "trace/divergence.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "diagnostics/wait_graph.h"
#include "trace/symptoms.h"

namespace funcol::tools::flight {
namespace {

using detail::WaitGraph;

// Gathers ranks that did the same into parties.
void add_parties(const std::vector<Absence>& ranks, std::vector<Party>& parties) {
  std::map<std::pair<Role, Wording>, size_t> places;
  for (const auto& [rank, role, call] : ranks) {
    Wording words = call == nullptr ? Wording() : *call->words;
    words.outcome.clear();
    const auto [place, is_new] = places.try_emplace({role, std::move(words)}, parties.size());
    if (is_new) parties.push_back({role, {}, call});
    parties[place->second].ranks.push_back(rank);
  }
}

void add_callers(Meeting calls, std::vector<Party>& parties) {
  std::vector<Absence> callers;
  callers.reserve(calls.size());
  for (const RecordedCall* call : calls) callers.push_back({call->rank, Role::kCalled, call});
  add_parties(callers, parties);
}

Divergence mismatch_at(Meeting meeting) {
  Divergence found;
  found.finding = Finding::kMismatch;
  const std::vector<std::vector<const RecordedCall*>> sides = sides_of(meeting);
  found.call = sides[0].front();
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
      if (may_be_held_up(history_, symptom)) roots.push_back(add_wait(symptom.meeting));
    }
    // The list grows as the loop runs.
    for (size_t wait = 0; wait < waits_.size(); ++wait) {  // NOLINT(modernize-loop-convert)
      for (const int rank : missing_from(*waits_[wait])) block(rank);
    }
    const WaitGraph::Verdict verdict = graph_.follow(roots);
    for (const WaitGraph::WaitId wait : verdict.waits) {
      const Node& node = *waits_[wait];
      if (!node.mismatched) {
        offer_absent(node.arrivals);
      } else if (beats(Weight::kMismatch, moment_ns_)) {
        best_ = mismatch_at(node.arrivals.present);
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

  struct Node {
    Arrivals arrivals;
    bool mismatched = false;
    std::optional<WaitGraph::WaitId> wait;
  };

  Node& node_of(Meeting meeting) {
    const auto [place, is_new] = nodes_.try_emplace(meeting.front());
    Node& node = place->second;
    if (is_new) {
      node.arrivals = find_arrivals(history_, meeting, moment_ns_);
      node.mismatched = is_mismatch(node.arrivals.present);
    }
    return node;
  }

  // A mismatch is a cause in itself, so the search goes no further.
  static std::vector<int> missing_from(const Node& node) {
    std::vector<int> ranks;
    if (node.mismatched) return ranks;
    for (const Absence& absence : node.arrivals.absent) ranks.push_back(absence.rank);
    return ranks;
  }

  WaitGraph::WaitId add_wait(Meeting meeting) {
    Node& node = node_of(meeting);
    if (!node.wait) {
      node.wait = graph_.add_wait(missing_from(node));
      waits_.push_back(&node);
    }
    return *node.wait;
  }

  void block(int rank) {
    const auto [place, is_new] = blocked_in_.try_emplace(rank);
    if (is_new) place->second = find_blocking_call(rank);
    if (is_new && place->second != nullptr)
      graph_.block(rank, add_wait(history_.meeting_of(*place->second)));
  }

  // Of a rank's open calls that cannot finish, the call that a thread was last seen blocked in. The
  // newest wins a tie.
  const RecordedCall* find_blocking_call(int rank) {
    const Record* record = history_.record_of(rank);
    if (record == nullptr) return nullptr;
    const RecordedCall* blocking = nullptr;
    int64_t least_ns = kEndOfTime;
    for (auto call = record->calls.rbegin(); call != record->calls.rend(); ++call) {
      const bool open = call->state == CallState::kPending || call->state == CallState::kFailed ||
                        (call->state == CallState::kOk && call->finished_ns > moment_ns_);
      if (!open || !call->began || call->called_ns > moment_ns_) continue;
      const int64_t unseen_ns = since_awaited(history_, *call, moment_ns_).value_or(kEndOfTime);
      if (unseen_ns >= least_ns) continue;
      const Node& node = node_of(history_.meeting_of(*call));
      if (node.mismatched || !node.arrivals.absent.empty() || call->state == CallState::kFailed) {
        blocking = &*call;
        least_ns = unseen_ns;
      }
    }
    return blocking;
  }

  // Offers the call itself as the cause, blaming nobody.
  void offer_symptom(const Symptom& symptom) {
    const Arrivals& arrivals = node_of(symptom.meeting).arrivals;
    if (is_mismatch(symptom.meeting)) {
      if (beats(Weight::kMismatch, symptom.moment_ns)) best_ = mismatch_at(symptom.meeting);
      return;
    }
    const bool in_full = arrivals.absent.empty() && arrivals.present.front()->began;
    if (!beats(in_full ? Weight::kFailureInFull : Weight::kFailure,
               first_call_ns(arrivals.present))) {
      return;
    }
    describe(symptom.code == absl::StatusCode::kOk ? Finding::kStuck : Finding::kFailure, arrivals,
             arrivals.absent);
  }

  Weight weight_of(Role role) const {
    if (role == Role::kNoFile) return Weight::kNoFile;
    if (role != Role::kRecordEnds) return Weight::kAbsent;
    return lost_rank_ ? Weight::kLostAfterItsRecord : Weight::kRecordEnds;
  }

  void offer_absent(const Arrivals& arrivals) {
    std::vector<Absence> blamed = arrivals.absent;
    std::erase_if(blamed,
                  [&](const Absence& absence) { return blocked_in_.at(absence.rank) != nullptr; });
    Weight weight = Weight::kNothing;
    for (const Absence& absence : blamed) weight = std::min(weight, weight_of(absence.role));
    if (blamed.empty() || !beats(weight, first_call_ns(arrivals.present))) return;
    // A lost rank fails a call at once, while others may still be on their way to it.
    const Weight lightest = lost_rank_ ? weight : std::max(weight, Weight::kAbsent);
    std::erase_if(blamed,
                  [&](const Absence& absence) { return weight_of(absence.role) > lightest; });
    describe(weight == Weight::kAbsent ? Finding::kAbsent : Finding::kNoRecord, arrivals, blamed);
    for (const Absence& absence : blamed) best_.culprits.push_back(absence.rank);
  }

  void offer_cycle(absl::Span<const WaitGraph::Edge> cycle) {
    if (!beats(Weight::kCycle, 0)) return;
    best_ = {};
    best_.finding = Finding::kCycle;
    for (const WaitGraph::Edge& edge : cycle) {
      best_.parties.push_back({Role::kWaiting, {edge.rank}, blocked_in_.at(edge.rank)});
      best_.culprits.push_back(edge.rank);
    }
    const auto called_ns = [](const Party& party) { return party.call->called_ns; };
    std::ranges::rotate(best_.parties, std::ranges::min_element(best_.parties, {}, called_ns));
    best_.call = best_.parties.front().call;
  }

  void describe(Finding finding, const Arrivals& arrivals, const std::vector<Absence>& absent) {
    best_ = {};
    best_.finding = finding;
    const auto failed =
        std::ranges::find(arrivals.present, CallState::kFailed, &RecordedCall::state);
    best_.call = failed == arrivals.present.end() ? arrivals.present.front() : *failed;
    add_parties(absent, best_.parties);
    add_callers(arrivals.present, best_.parties);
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
  // By a meeting's first call.
  std::map<const RecordedCall*, Node> nodes_;
  WaitGraph graph_;
  // By WaitId.
  std::vector<const Node*> waits_;
  // By rank; null if the rank was blocked in no call.
  std::map<int, const RecordedCall*> blocked_in_;
  Divergence best_;
  std::pair<Weight, int64_t> best_order_ = {Weight::kNothing, 0};
};

// A rank that skips a call goes unnoticed for as long as its next calls happen to match.
const RecordedCall* start_of_drift(const History& history, const RecordedCall& call) {
  if (call.queue.is_messages()) return nullptr;
  const RecordedCall* since = nullptr;
  for (const Meeting meeting : history.queues.at(call.queue).meetings()) {
    if (meeting.front()->number >= call.number) break;
    const Wording& first = *meeting.front()->words;
    const bool in_step = std::ranges::all_of(meeting, [&](const RecordedCall* other) {
      return other->words->line == first.line && other->words->file == first.file;
    });
    if (in_step || since == nullptr) since = in_step ? nullptr : meeting.front();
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

  Divergence found;
  if (!symptoms.empty()) {
    CauseSearch search(history, symptoms.front());
    prefer_awaited(history, symptoms);
    found = std::move(search).run(symptoms);
    found.out_of_step_since = start_of_drift(history, *found.call);
    witness = witness_of(history, history.meeting_of(*found.call));
  } else if (witness != nullptr) {
    found.finding = Finding::kFailure;
  }
  found.witness = witness;
  found.in_progress = in_progress;
  return found;
}

}  // namespace funcol::tools::flight
