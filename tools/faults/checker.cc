#include "faults/checker.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <ranges>
#include <utility>

#include "base/lists.h"
#include "base/status.h"
#include "diagnostics/failure_cause.h"
#include "faults/survivors.h"

namespace funcol::tools::faults {
namespace {

using detail::cause_of;
using detail::FailureCause;

constexpr char kCycleWords[] = "ranks wait for each other in a cycle";
constexpr char kDisagreementWords[] = "ranks disagree on ";

// "rank 2" or "ranks 0, 1" in a message.
struct Mention {
  std::vector<int> ranks;
  size_t begin = 0;
  size_t end = 0;

  bool is(int rank) const { return ranks == std::vector{rank}; }
  bool has(int rank) const { return std::ranges::count(ranks, rank) > 0; }
};

std::vector<Mention> mentions_in(std::string_view message) {
  std::vector<Mention> mentions;
  for (size_t begin = 0; (begin = message.find("rank", begin)) != std::string_view::npos; ++begin) {
    if (begin > 0 && absl::ascii_isalnum(message[begin - 1])) continue;
    const bool plural = message.substr(begin).starts_with("ranks");
    Mention mention = {{}, begin, begin + (plural ? 5 : 4)};
    for (std::string_view gap = " "; message.substr(mention.end).starts_with(gap); gap = ", ") {
      int rank = 0;
      const auto [end, error] = std::from_chars(message.data() + mention.end + gap.size(),
                                                message.data() + message.size(), rank);
      if (error != std::errc()) break;
      mention.ranks.push_back(rank);
      mention.end = end - message.data();
      if (!plural) break;
    }
    if (!mention.ranks.empty()) mentions.push_back(std::move(mention));
  }
  return mentions;
}

bool names_rank(std::string_view words, int rank) {
  return std::ranges::any_of(mentions_in(words), [&](const Mention& at) { return at.has(rank); });
}

// Whether `words` has the file and line in `place`, and not just the start of a longer number.
bool has_place(std::string_view words, std::string_view place) {
  for (size_t at = 0; (at = words.find(place, at)) != std::string_view::npos; ++at) {
    const size_t end = at + place.size();
    if (end == words.size() || !absl::ascii_isdigit(words[end])) return true;
  }
  return false;
}

// What a disagreement's message says of the victim's call. Empty unless the message sets that call
// apart from the other ranks' call.
std::string_view account_of_victim(std::string_view message, const Fault& fault) {
  const bool splits = fault.difference == Difference::kSplits;
  const std::vector<Mention> mentions = mentions_in(message);
  std::string_view account;
  int sides = 0;
  bool objected = false;
  // Last to first, since each side's call runs on to where the next side begins.
  for (const Mention& side : std::views::reverse(mentions)) {
    const std::string_view call = message.substr(side.end);
    if (!call.starts_with(" called ")) continue;
    message = message.substr(0, side.begin);
    ++sides;
    if (side.is(fault.victim)) account = call;
    // Split sizes differ between ranks anyway, so it is the objections that point to a pair.
    if (!splits || mentions_in(call).empty()) continue;
    if (!names_rank(call, fault.victim)) return "";
    objected = true;
  }
  return (splits ? sides >= 2 && objected : sides == 2) ? account : "";
}

class Checker {
  using enum Violation;

 public:
  Checker(const Trial& trial, const Observation& seen)
      : trial_(trial), fault_(trial.fault), seen_(seen) {}

  TrialResult run() && {
    if (seen_.hung) find(kHang, describe_hang());
    for (const std::string& crash : seen_.crashes) find(kCrash, crash);
    for (const std::string& leftover : seen_.leftovers) find(kLeftBehind, leftover);
    for (int rank = 0; rank < trial_.ranks(); ++rank) check_rank(rank);
    if (fault_.kind == FaultKind::kCut && seen_.injection) {
      for (Finding& finding : check_survivors(trial_, seen_)) {
        result_.findings.push_back(std::move(finding));
      }
    }
    if (!seen_.injection && fault_.kind != FaultKind::kNone && result_.findings.empty()) {
      find(kWrongError, "the fault was never injected");
    }
    result_.circumstance = circumstance();
    result_.inconclusive = inconclusive();
    return std::move(result_);
  }

 private:
  void find(Violation violation, std::string message) {
    result_.findings.push_back({violation, std::move(message)});
  }

  bool is_killed(int rank) const {
    return fault_.kind == FaultKind::kKill && rank == fault_.victim && seen_.injection;
  }

  std::string describe_hang() const {
    std::vector<int> waiting;
    std::vector<int> ending;
    for (int rank = 0; rank < trial_.ranks(); ++rank) {
      const bool held = fault_.kind == FaultKind::kStall && rank == fault_.victim;
      if (is_killed(rank) || held || seen_.ranks[rank].ended) continue;
      (seen_.ranks[rank].reported ? ending : waiting).push_back(rank);
    }
    if (!waiting.empty()) return detail::name_ranks(waiting) + " got neither a result nor an error";
    if (!ending.empty()) {
      return detail::text(detail::name_ranks(ending), " did not get through ",
                          fault_.kind == FaultKind::kCut ? "shrink and teardown" : "teardown");
    }
    return seen_.ranks[fault_.victim].ended || is_killed(fault_.victim) ? "a process did not exit"
                                                                        : "the victim did not end";
  }

  void check_rank(int rank) {
    const RankOutcome& outcome = seen_.ranks[rank];
    if (!outcome.wrong_value.empty()) {
      find(kWrongValue, detail::text("rank ", rank, ", ", outcome.wrong_value));
    }
    const bool harmless = fault_.kind == FaultKind::kNone || fault_.kind == FaultKind::kPause;
    const bool stalled = fault_.kind == FaultKind::kStall && rank == fault_.victim;
    for (const CallError& error : outcome.errors) {
      std::optional<Finding> finding;
      if (harmless || !seen_.injection || error.at < seen_.injection->at) {
        finding = {kWrongError, "an error that no fault explains"};
      } else if (fault_.kind == FaultKind::kCut) {
        finding = check_cut(rank, error);
      } else if (!stalled) {
        // What a victim is told when it wakes depends on how the others have gone.
        finding = fault_.kind == FaultKind::kMismatch ? check_mismatch(error) : check_loss(error);
      }
      if (!finding) continue;
      find(finding->violation, detail::text("rank ", rank, " got ", finding->message, ": ",
                                            describe_error(error.status)));
      return;
    }
    if (harmless || !seen_.injection || is_killed(rank) || !outcome.reported) return;
    if (outcome.errors.empty()) {
      // The program may have had no use for the one path that was cut.
      if (fault_.far_host) return;
      find(kWrongError, detail::text("rank ", rank, " finished as if there had been no fault"));
    } else if (took_part_in_mismatch(rank) && outcome.errors.front().step > fault_.step) {
      find(kWrongValue,
           detail::text("rank ", rank, " was told that the mismatched call succeeded"));
    } else if (!stalled) {
      result_.detection_times.push_back(
          outcome.errors.front().at - seen_.injection->at -
          (fault_.kind == FaultKind::kStall ? trial_.timeout : absl::ZeroDuration()));
      check_promptness(rank, outcome.errors.front(), result_.detection_times.back());
    }
  }

  void check_promptness(int rank, const CallError& error, absl::Duration delay) {
    if (fault_.kind != FaultKind::kKill || trial_.hosts.empty()) return;
    if (delay <= kDeathNoticeLimit || is_init_timeout(error)) return;
    find(kLateError, detail::text("rank ", rank, " heard of the death after ",
                                  absl::Trunc(delay, absl::Milliseconds(1)), ": ",
                                  describe_error(error.status)));
  }

  // A rank on a host that has all of its paths may name either end of the one that was cut.
  bool may_blame(int rank, int blamed) const {
    if (blamed < 0 || blamed >= trial_.ranks()) return false;
    const int host = trial_.hosts[rank];
    const int other = trial_.hosts[blamed];
    return trial_.cuts(host, other) || (!trial_.ends_cut_path(host) && trial_.ends_cut_path(other));
  }

  std::optional<Finding> check_cut(int rank, const CallError& error) const {
    const std::vector<Mention> mentions = mentions_in(std::string(error.status.message()));
    const FailureCause cause = cause_of(error.status);
    if (mentions.empty() || cause.ranks.empty()) {
      return Finding{kWrongCulprit, "an error that names no rank"};
    }
    for (const std::vector<int>& named : {mentions.front().ranks, cause.ranks}) {
      if (std::ranges::all_of(named, [&](int blamed) { return may_blame(rank, blamed); })) continue;
      return Finding{kWrongCulprit, "an error that blames " + detail::name_ranks(named)};
    }
    if (!absl::IsUnavailable(error.status)) return Finding{kWrongError, "the wrong code"};
    if (!cause.is_loss()) return Finding{kWrongError, "the wrong kind of cause"};
    return std::nullopt;
  }

  bool took_part_in_mismatch(int rank) const {
    if (fault_.kind != FaultKind::kMismatch) return false;
    // A message involves only its two ends.
    const Step& step = trial_.plan.program().steps[fault_.step];
    if (step.call == Collective::kExchange) return rank == fault_.victim;
    return std::ranges::count(trial_.plan.role(fault_.step, fault_.victim).members, rank) > 0;
  }

  // A rank that dies before any other rank knows of it can only be reported as absent. If any
  // rank's init has succeeded, the victim was known.
  bool is_init_timeout(const CallError& error) const {
    const auto joined = [](const RankOutcome& outcome) {
      return outcome.reported && (outcome.errors.empty() || outcome.errors[0].step != kInitStep);
    };
    return fault_.kind == FaultKind::kKill && seen_.injection &&
           seen_.injection->moment == Moment::kInit && absl::IsDeadlineExceeded(error.status) &&
           error.step == kInitStep && std::ranges::none_of(seen_.ranks, joined);
  }

  std::optional<Finding> check_loss(const CallError& error) const {
    const std::vector<Mention> mentions = mentions_in(std::string(error.status.message()));
    if (mentions.empty()) return Finding{kWrongCulprit, "an error that names no rank"};
    if (!mentions.front().is(fault_.victim)) {
      return Finding{kWrongCulprit,
                     detail::text("an error that blames ", detail::name_ranks(mentions[0].ranks))};
    }
    const FailureCause cause = cause_of(error.status);
    // Start-up lies below the layer that attaches causes, so its errors have only words.
    const bool has_cause = error.step != kInitStep || cause.kind != FailureCause::Kind::kOther;
    if (has_cause && cause.ranks != std::vector{fault_.victim}) {
      return Finding{kWrongCulprit, "an error whose cause is not the victim alone"};
    }
    const bool late = fault_.kind == FaultKind::kStall || is_init_timeout(error);
    if (late ? !absl::IsDeadlineExceeded(error.status) : !absl::IsUnavailable(error.status)) {
      return Finding{kWrongError, "the wrong code"};
    }
    if (has_cause && (late ? cause.kind != FailureCause::Kind::kLate : !cause.is_loss())) {
      return Finding{kWrongError, "the wrong kind of cause"};
    }
    return std::nullopt;
  }

  bool is_cycle(const CallError& error) const {
    return fault_.kind == FaultKind::kMismatch && fault_.difference == Difference::kMeshDim &&
           cause_of(error.status).kind == FailureCause::Kind::kCycle;
  }

  std::optional<Finding> check_mismatch(const CallError& error) const {
    const FailureCause cause = cause_of(error.status);
    const std::string message(error.status.message());
    const bool cycle = is_cycle(error);
    if ((!cycle && cause.kind != FailureCause::Kind::kDisagreement) ||
        !absl::StrContains(message, cycle ? kCycleWords : kDisagreementWords)) {
      return Finding{kWrongCulprit, "an error that reports no disagreement"};
    }
    if (cycle ? !absl::IsDeadlineExceeded(error.status)
              : !absl::IsFailedPrecondition(error.status)) {
      return Finding{kWrongError, "the wrong code"};
    }
    const std::string_view account = cycle ? message : account_of_victim(message, fault_);
    const bool set_apart = cycle ? names_rank(message, fault_.victim) &&
                                       std::ranges::binary_search(cause.ranks, fault_.victim)
                                 : !account.empty();
    if (!set_apart) return Finding{kWrongCulprit, "an error that does not set the victim apart"};
    if (has_place(account, seen_.injection->place)) return std::nullopt;
    return Finding{kWrongError, "an error without the file and line of the victim's call"};
  }

  template <class Test>
  bool any_error(Test test) const {
    return std::ranges::any_of(seen_.ranks, [&](const RankOutcome& outcome) {
      return std::ranges::any_of(outcome.errors, test);
    });
  }

  std::string circumstance() const {
    if (!seen_.injection) return "not injected";
    if (fault_.kind == FaultKind::kMismatch) {
      const bool cycle = any_error([&](const CallError& error) { return is_cycle(error); });
      return detail::text(name_of(fault_.difference), cycle ? ", as a cycle" : "");
    }
    if (fault_.kind == FaultKind::kCut) return fault_.far_host ? "one path" : "a whole host";
    const bool missed = any_error([&](const CallError& error) { return is_init_timeout(error); });
    return detail::text(name_of(seen_.injection->moment), missed ? ", by its timeout" : "");
  }

  bool found_only(std::initializer_list<Violation> violations) const {
    const auto listed = [&](const Finding& finding) {
      return std::ranges::count(violations, finding.violation) > 0;
    };
    return !result_.findings.empty() && std::ranges::all_of(result_.findings, listed);
  }

  bool inconclusive() const {
    absl::Duration delay = seen_.longest_gap;
    for (const RankOutcome& outcome : seen_.ranks) delay = std::max(delay, outcome.runnable);
    if (found_only({kLateError})) {
      return std::ranges::max(result_.detection_times) - delay <= kDeathNoticeLimit / 2;
    }
    if (!found_only({kWrongCulprit, kWrongError})) return false;
    // A short stall takes up to half of the timeout, and delays can add up along a chain of ranks.
    return delay >= trial_.timeout / 3 && any_error([&](const CallError& error) {
             return error.at - seen_.started >= trial_.timeout;
           });
  }

  const Trial& trial_;
  const Fault& fault_;
  const Observation& seen_;
  TrialResult result_;
};

}  // namespace

std::string describe_error(const absl::Status& error) {
  return detail::text(absl::StatusCodeToString(error.code()), ": ", error.message());
}

TrialResult check_trial(const Trial& trial, const Observation& seen) {
  return Checker(trial, seen).run();
}

}  // namespace funcol::tools::faults
