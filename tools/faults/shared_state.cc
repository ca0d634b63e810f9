#include "faults/shared_state.h"

#include <absl/strings/str_split.h>

#include <string>

#include "base/status.h"

namespace funcol::tools::faults {

void RankRecord::add_error(const CallError& error) {
  if (error_count == std::ssize(errors)) return;
  Error& entry = errors[error_count];
  entry.status.assign(error.status);
  entry.step = error.step;
  entry.at = error.at;
  ++error_count;
}

void RankRecord::set_recovery(const Recovery& recovery) {
  shrink.assign(recovery.shrink);
  for (const int member : recovery.members) members.set(member);
  later_calls.assign(recovery.calls);
  recovered = true;
}

bool SharedState::survivors_have(std::atomic<bool> RankRecord::* flag, const Trial& trial) const {
  for (int rank = 0; rank < trial.ranks(); ++rank) {
    const bool survives = rank != trial.fault.victim || trial.fault.kind == FaultKind::kCut;
    if (survives && !(ranks[rank].*flag).load()) return false;
  }
  return true;
}

Observation SharedState::observation(int rank_count) const {
  using std::string;
  Observation seen = {
      .hung = hung,
      .crashes = absl::StrSplit(string(crashes.view()), '\n', absl::SkipEmpty()),
      .leftovers = absl::StrSplit(string(leftovers.view()), '\n', absl::SkipEmpty()),
      .longest_gap = longest_gap};
  if (injected.load()) seen.injection = {moment, injected_at, string(place.view())};
  if (!backend.view().empty()) seen.platform = {string(backend.view()), string(device.view())};
  for (int rank = 0; rank < rank_count; ++rank) {
    const RankRecord& record = ranks[rank];
    RankOutcome& outcome = seen.ranks.emplace_back(RankOutcome{
        .reported = record.reported.load(),
        .ended = record.ended.load(),
        .wrong_value = string(record.wrong_value.view()),
        .runnable = record.runnable,
    });
    for (int index = 0; index < record.error_count; ++index) {
      const RankRecord::Error& error = record.errors[index];
      outcome.errors.push_back({error.status.unpack(), error.step, error.at});
    }
    if (record.recovered) {
      Recovery& recovery = outcome.recovery.emplace(
          Recovery{.shrink = record.shrink.unpack(), .calls = record.later_calls.unpack()});
      for (int member = 0; member < rank_count; ++member) {
        if (record.members[member]) recovery.members.push_back(member);
      }
    }
    if (!record.left_listener) continue;
    seen.leftovers.push_back(
        detail::text("rank ", rank, " has a listening socket after destroying its groups"));
  }
  return seen;
}

}  // namespace funcol::tools::faults
