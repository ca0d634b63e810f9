#include "faults/survivors.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <optional>
#include <set>
#include <string>

#include "base/lists.h"
#include "base/status.h"

namespace funcol::tools::faults {
namespace {

bool holds_rank(const std::vector<int>& group, int rank) {
  return std::ranges::count(group, rank) > 0;
}

// What is wrong with `group` as the one that goes on, if anything.
std::optional<std::string> flaw_of_side(const Trial& trial, const std::vector<int>& group) {
  const auto twice = 2 * std::ssize(group);
  if (twice < trial.ranks() || (twice == trial.ranks() && !holds_rank(group, 0))) {
    return "without a majority";
  }
  for (int rank = 0; rank < trial.ranks(); ++rank) {
    const int host = trial.hosts[rank];
    const auto is_cut_from = [&](int member) { return trial.cuts(host, trial.hosts[member]); };
    const auto shares_host = [&](int member) { return trial.hosts[member] == host; };
    const bool cut_off = std::ranges::any_of(group, is_cut_from);
    if (holds_rank(group, rank)) {
      if (cut_off) return "across the cut";
    } else if (std::ranges::any_of(group, shares_host)) {
      return detail::text("without rank ", rank, ", which shares a host with a member");
    } else if (!cut_off && !trial.ends_cut_path(host)) {
      return detail::text("without rank ", rank, ", which reaches every member");
    }
  }
  return std::nullopt;
}

// Whether the rank's own outcome fits `group`, which goes on.
std::optional<Finding> check_recovery(int rank, const Recovery& recovery,
                                      const std::vector<int>& group) {
  const auto finding = [&](Violation violation, const char* what, const absl::Status& error) {
    return Finding{violation, detail::text("rank ", rank, what, describe_error(error))};
  };
  if (recovery.shrink.ok() != holds_rank(group, rank)) {
    return finding(Violation::kWrongSurvivors,
                   " and its group disagree on whether it goes on: ", recovery.shrink);
  }
  if (!recovery.shrink.ok() && !absl::IsFailedPrecondition(recovery.shrink) &&
      !absl::IsUnavailable(recovery.shrink)) {
    return finding(Violation::kWrongError, " got the wrong code from shrink: ", recovery.shrink);
  }
  if (recovery.calls.ok()) return std::nullopt;
  return finding(Violation::kWrongError, " got an error from the new group: ", recovery.calls);
}

}  // namespace

std::vector<Finding> check_survivors(const Trial& trial, const Observation& seen) {
  std::set<std::vector<int>> groups;
  for (const RankOutcome& outcome : seen.ranks) {
    if (!outcome.recovery || !outcome.recovery->shrink.ok()) continue;
    groups.insert(outcome.recovery->members);
  }
  if (groups.size() > 1) {
    const auto describe = [](std::string* list, const auto& group) {
      *list += detail::bracketed(group);
    };
    return {{Violation::kSecondSide,
             "shrink gave the groups " + absl::StrJoin(groups, " and ", describe)}};
  }
  if (groups.empty()) {
    std::string message = "no side went on";
    for (int rank = 0; rank < trial.ranks(); ++rank) {
      const std::optional<Recovery>& recovery = seen.ranks[rank].recovery;
      // A rank that did not return from shrink is reported as a hang or a crash.
      if (!recovery) return {};
      message += detail::text("; rank ", rank, " got ", describe_error(recovery->shrink));
    }
    return {{Violation::kWrongSurvivors, message}};
  }
  const std::vector<int>& group = *groups.begin();
  if (const std::optional<std::string> flaw = flaw_of_side(trial, group)) {
    return {
        {Violation::kWrongSurvivors, detail::text(detail::bracketed(group), " went on ", *flaw)}};
  }
  std::vector<Finding> findings;
  for (int rank = 0; rank < trial.ranks(); ++rank) {
    const std::optional<Recovery>& recovery = seen.ranks[rank].recovery;
    if (!recovery) continue;
    if (auto finding = check_recovery(rank, *recovery, group)) findings.push_back(*finding);
  }
  return findings;
}

}  // namespace funcol::tools::faults
