// What ranks do after a failure is mostly a result of it. So the search looks at the job as it
// stood at the first failure, and follows each missing rank to what that rank was waiting for.
#include "trace/divergence.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

namespace funcol::tools::flight {
namespace {

constexpr std::string_view kDisagreed = "FAILED_PRECONDITION";
constexpr std::string_view kLostRank = "UNAVAILABLE";
constexpr std::string_view kTimedOut = "DEADLINE_EXCEEDED";
constexpr std::string_view kAborted = "ABORTED";
// One failure reaches other lanes within this time, under the same code and in no fixed order.
constexpr int64_t kSpreadNs = 1'000'000'000;
// A rank looks for its blocked threads every few milliseconds, but a busy machine can delay that.
constexpr int64_t kUnseenWaitNs = 250'000'000;

// The first call of a lane that went wrong or is stuck.
struct Symptom {
  Meeting meeting;
  int64_t moment_ns = kEndOfTime;
  // Empty if it is pending.
  std::string_view code = {};
};

int64_t first_call_ns(Meeting meeting) {
  return std::ranges::min(meeting, {}, &RecordedCall::called_ns)->called_ns;
}

// How long before the moment a thread was last seen blocked in `call`; empty if none was blocked in
// it then. A call counts as just seen if its record cannot tell.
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

// A call that was only posted early fails with its group, but is not why the job stood still.
void prefer_awaited(const History& history, std::vector<Symptom>& symptoms) {
  if (symptoms.empty() || !(symptoms.front().code.empty() || symptoms.front().code == kTimedOut ||
                            symptoms.front().code == kAborted)) {
    return;
  }
  const auto only_posted = [&, moment_ns = symptoms.front().moment_ns](const Symptom& symptom) {
    return std::ranges::none_of(symptom.meeting, [&](const RecordedCall* call) {
      return since_awaited(history, *call, moment_ns).has_value();
    });
  };
  if (!std::ranges::all_of(symptoms, only_posted)) std::erase_if(symptoms, only_posted);
}

std::optional<Symptom> failure_in(Meeting meeting) {
  std::optional<Symptom> symptom;
  for (const RecordedCall* call : meeting) {
    if (call->state == CallState::kFailed && (!symptom || call->finished_ns < symptom->moment_ns)) {
      symptom = {meeting, call->finished_ns, call->words->outcome};
    }
  }
  if (!is_mismatch(meeting)) return symptom;
  const int64_t last_call_ns = std::ranges::max(meeting, {}, &RecordedCall::called_ns)->called_ns;
  return Symptom{meeting, symptom ? symptom->moment_ns : last_call_ns, kDisagreed};
}

// The first failure, and then those that it may have spread to or from.
std::vector<Symptom> first_failures(const History& history) {
  std::vector<Symptom> symptoms;
  for (const auto& [key, lane] : history.lanes) {
    for (const Meeting meeting : lane.meetings()) {
      if (const std::optional<Symptom> symptom = failure_in(meeting)) {
        symptoms.push_back(*symptom);
        break;
      }
    }
  }
  if (symptoms.empty()) return symptoms;
  std::ranges::sort(symptoms, {}, [](const Symptom& symptom) {
    return std::pair(symptom.moment_ns, symptom.meeting.front()->lane);
  });
  std::erase_if(symptoms, [first = symptoms.front()](const Symptom& symptom) {
    return symptom.code != first.code || symptom.moment_ns - first.moment_ns > kSpreadNs;
  });
  return symptoms;
}

// The first pending call of each lane, after the last that any rank finished.
std::vector<Symptom> pending_calls(const History& history) {
  std::vector<Symptom> symptoms;
  for (const auto& [key, lane] : history.lanes) {
    std::optional<Meeting> first;
    for (const Meeting meeting : lane.meetings()) {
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
  const RollCall roll = take_roll(history, symptom.meeting, symptom.moment_ns);
  const int64_t last_call_ns =
      std::ranges::max(roll.present, {}, &RecordedCall::called_ns)->called_ns;
  return std::ranges::any_of(roll.present, [&](const RecordedCall* call) {
    if (call->state == CallState::kRefused) return false;
    const int64_t until_ns = call->state == CallState::kPending
                                 ? history.record_of(call->rank)->header.written_ns
                                 : call->finished_ns;
    return until_ns - (roll.absent.empty() ? last_call_ns : call->called_ns) >= kLeastStuckNs;
  });
}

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

// Walks from calls to the ranks that they miss, and on to the calls that those ranks wait in.
class CauseSearch {
 public:
  CauseSearch(const History& history, const Symptom& first)
      : history_(history), moment_ns_(first.moment_ns), lost_rank_(first.code == kLostRank) {}

  void follow(Meeting meeting) {
    // Chains can be as long as the world is large, so there is no recursion.
    enter(node_of(meeting));
    while (!path_.empty()) {
      Step& step = path_.back();
      if (step.next == step.node->roll.absent.size()) {
        step.node->on_path = false;
        path_.pop_back();
        continue;
      }
      const int rank = step.node->roll.absent[step.next++].rank;
      step.via = wait_of(rank);
      if (step.via == nullptr) continue;
      bystanders_.insert(rank);
      Node& next = node_of(history_.meeting_of(*step.via));
      if (next.on_path) offer_cycle(next);
      enter(next);
    }
  }

  // Offers the call itself as the cause, blaming nobody.
  void offer_symptom(const Symptom& symptom) {
    const RollCall& roll = node_of(symptom.meeting).roll;
    if (is_mismatch(symptom.meeting)) {
      if (beats(Weight::kMismatch, symptom.moment_ns)) best_ = mismatch_at(symptom.meeting);
      return;
    }
    const bool in_full = roll.absent.empty() && roll.present.front()->began;
    if (!beats(in_full ? Weight::kFailureInFull : Weight::kFailure, first_call_ns(roll.present))) {
      return;
    }
    describe(symptom.code.empty() ? Finding::kStuck : Finding::kFailure, roll, roll.absent);
  }

  Divergence result() && {
    std::ranges::sort(best_.culprits);
    best_.culprits.erase(std::ranges::unique(best_.culprits).begin(), best_.culprits.end());
    for (const int rank : best_.culprits) bystanders_.erase(rank);
    best_.bystanders.assign(bystanders_.begin(), bystanders_.end());
    return std::move(best_);
  }

 private:
  // The first of these that is found explains the others.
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
    RollCall roll;
    bool mismatched = false;
    bool seen = false;
    bool on_path = false;
  };

  struct Step {
    Node* node = nullptr;
    // Among the absent.
    size_t next = 0;
    // Where the absent rank that is being followed waits.
    const RecordedCall* via = nullptr;
  };

  Node& node_of(Meeting meeting) {
    const auto [place, is_new] = nodes_.try_emplace(meeting.front());
    Node& node = place->second;
    if (is_new) {
      node.roll = take_roll(history_, meeting, moment_ns_);
      node.mismatched = is_mismatch(node.roll.present);
    }
    return node;
  }

  // Of a rank's open calls that cannot finish, the one that a thread was last seen blocked in, or
  // the newest of several such.
  const RecordedCall* wait_of(int rank) {
    const auto [place, is_new] = waits_.try_emplace(rank);
    const Record* record = history_.record_of(rank);
    if (!is_new || record == nullptr) return place->second;
    int64_t least_ns = kEndOfTime;
    for (auto call = record->calls.rbegin(); call != record->calls.rend(); ++call) {
      const bool open = call->state == CallState::kPending || call->state == CallState::kFailed ||
                        (call->state == CallState::kOk && call->finished_ns > moment_ns_);
      if (!open || !call->began || call->called_ns > moment_ns_) continue;
      const int64_t unseen_ns = since_awaited(history_, *call, moment_ns_).value_or(kEndOfTime);
      if (unseen_ns >= least_ns) continue;
      const Node& node = node_of(history_.meeting_of(*call));
      if (node.mismatched || !node.roll.absent.empty() || call->state == CallState::kFailed) {
        place->second = &*call;
        least_ns = unseen_ns;
      }
    }
    return place->second;
  }

  void enter(Node& node) {
    if (std::exchange(node.seen, true)) return;
    if (node.mismatched) {
      if (beats(Weight::kMismatch, moment_ns_)) best_ = mismatch_at(node.roll.present);
      return;
    }
    offer_absent(node.roll);
    node.on_path = true;
    path_.push_back({&node});
  }

  Weight weight_of(Role role) const {
    if (role == Role::kNoFile) return Weight::kNoFile;
    if (role != Role::kRecordEnds) return Weight::kAbsent;
    return lost_rank_ ? Weight::kLostAfterItsRecord : Weight::kRecordEnds;
  }

  void offer_absent(const RollCall& roll) {
    std::vector<Absence> blamed = roll.absent;
    std::erase_if(blamed, [&](const Absence& absence) { return wait_of(absence.rank) != nullptr; });
    Weight weight = Weight::kNothing;
    for (const Absence& absence : blamed) weight = std::min(weight, weight_of(absence.role));
    if (blamed.empty() || !beats(weight, first_call_ns(roll.present))) return;
    // A lost rank fails a call at once, while others may still be on their way to it.
    const Weight lightest = lost_rank_ ? weight : std::max(weight, Weight::kAbsent);
    std::erase_if(blamed,
                  [&](const Absence& absence) { return weight_of(absence.role) > lightest; });
    describe(weight == Weight::kAbsent ? Finding::kAbsent : Finding::kNoRecord, roll, blamed);
    for (const Absence& absence : blamed) best_.culprits.push_back(absence.rank);
  }

  void offer_cycle(const Node& start) {
    if (!beats(Weight::kCycle, 0)) return;
    best_ = {};
    best_.finding = Finding::kCycle;
    for (auto step = std::ranges::find(path_, &start, &Step::node); step != path_.end(); ++step) {
      best_.parties.push_back({Role::kWaiting, {step->via->rank}, step->via});
      best_.culprits.push_back(step->via->rank);
    }
    const auto called_ns = [](const Party& party) { return party.call->called_ns; };
    std::ranges::rotate(best_.parties, std::ranges::min_element(best_.parties, {}, called_ns));
    best_.call = best_.parties.front().call;
  }

  void describe(Finding finding, const RollCall& roll, const std::vector<Absence>& absent) {
    best_ = {};
    best_.finding = finding;
    const auto failed = std::ranges::find(roll.present, CallState::kFailed, &RecordedCall::state);
    best_.call = failed == roll.present.end() ? roll.present.front() : *failed;
    add_parties(absent, best_.parties);
    add_callers(roll.present, best_.parties);
  }

  // If so, the caller replaces `best_`. Of equal weights the earlier wins.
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
  std::map<int, const RecordedCall*> waits_;
  std::vector<Step> path_;
  std::set<int> bystanders_;
  Divergence best_;
  std::pair<Weight, int64_t> best_order_ = {Weight::kNothing, 0};
};

// A rank that skips a call goes unnoticed for as long as its next calls happen to match.
const RecordedCall* start_of_drift(const History& history, const RecordedCall& call) {
  if (call.lane.is_messages()) return nullptr;
  const RecordedCall* since = nullptr;
  for (const Meeting meeting : history.lanes.at(call.lane).meetings()) {
    if (meeting.front()->number >= call.number) break;
    const Wording& first = *meeting.front()->words;
    const bool in_step = std::ranges::all_of(meeting, [&](const RecordedCall* other) {
      return other->words->line == first.line && other->words->file == first.file;
    });
    if (in_step || since == nullptr) since = in_step ? nullptr : meeting.front();
  }
  return since;
}

// The code that a record's reason begins with; empty if the rank only heard of another's failure.
std::string_view code_in(const Record& record) {
  const std::string_view reason = record.header.failure;
  const size_t end = reason.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_");
  return end < reason.size() && reason[end] == ':' ? reason.substr(0, end) : std::string_view();
}

// The first to write, preferring ranks that made the call at issue.
const Record* witness_of(const History& history, Meeting at_issue) {
  const auto order = [&](const Record& record) {
    const bool saw_it =
        std::ranges::binary_search(at_issue, record.header.rank, {}, &RecordedCall::rank);
    return std::tuple(record.header.failure.empty(), code_in(record).empty(), !saw_it,
                      record.header.written_ns);
  };
  const Record& first = *std::ranges::min_element(history.records, {}, order);
  return first.header.failure.empty() ? nullptr : &first;
}

// A record can be written between a group's failure and the end of its calls. If the failure was
// over a missing rank, then the calls that miss one count however briefly they have waited.
std::vector<Symptom> about_to_fail(const History& history, std::vector<Symptom> pending,
                                   std::string_view code) {
  if (code != kTimedOut && code != kLostRank) return {};
  std::erase_if(pending, [&](const Symptom& symptom) {
    return take_roll(history, symptom.meeting, symptom.moment_ns).absent.empty();
  });
  for (Symptom& symptom : pending) symptom.code = code;
  return pending;
}

}  // namespace

Divergence find_divergence(const History& history) {
  std::vector<Symptom> symptoms = first_failures(history);
  const Record* witness = witness_of(history, {});
  if (symptoms.empty() && witness != nullptr) {
    symptoms = about_to_fail(history, pending_calls(history), code_in(*witness));
  }
  int64_t in_progress = 0;
  if (symptoms.empty()) {
    symptoms = pending_calls(history);
    in_progress = std::erase_if(symptoms, [&](auto& call) { return !is_stuck(history, call); });
  }

  Divergence found;
  if (!symptoms.empty()) {
    CauseSearch search(history, symptoms.front());
    prefer_awaited(history, symptoms);
    for (const Symptom& symptom : symptoms) {
      search.offer_symptom(symptom);
      // Other failures come whether or not a rank is missing.
      if (symptom.code.empty() || symptom.code == kTimedOut || symptom.code == kLostRank ||
          (symptom.code == kAborted && is_stuck(history, symptom))) {
        search.follow(symptom.meeting);
      }
    }
    found = std::move(search).result();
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
