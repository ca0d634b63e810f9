#include "runtime/hang_analyzer.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/lists.h"
#include "base/status.h"
#include "runtime/rank_error.h"
#include "transport/probe_timing.h"

namespace funcol::detail {
namespace {

// A rank that has met a failure may yet arrive, and has this long to.
constexpr absl::Duration kGraceAfterFailure = absl::Milliseconds(20);
// A wait that has lasted this long is no mere delay in passing.
constexpr absl::Duration kSettled = absl::Seconds(1);
// Word that a rank has not come may take this long to pass through other ranks.
constexpr absl::Duration kOldestWord = absl::Seconds(2);
// This rank may itself have been paused, with the answers that it misses waiting to be read.
constexpr absl::Duration kCatchingUp = absl::Milliseconds(50);

using Wait = WaitReport::Wait;

absl::Span<const Wait> waits_in(const WaitReport& report) {
  return absl::MakeSpan(report.waits).first(report.count);
}

absl::Span<const int> missing_in(const Wait& wait) {
  return absl::MakeSpan(wait.missing).first(wait.missing_count);
}

// A rank that is blocked in some calls does not wait in those that it has only posted.
void drop_posted_waits(WaitReport& report) {
  if (report.state == WaitState::kElsewhere) return;
  const auto waits = absl::MakeSpan(report.waits).first(report.count);
  const auto posted = std::ranges::remove(waits, false, &Wait::awaited);
  report.count -= static_cast<int>(posted.size());
}

std::string link_of_cycle(int waiting, int awaited, std::string_view call) {
  return text("rank ", waiting, " waits for rank ", awaited, " in ", call);
}

}  // namespace

HangAnalyzer::HangAnalyzer(Backend& backend, RankError& plight, StalledOp call, absl::Duration now)
    : backend_(backend),
      rank_error_(plight),
      rank_(backend.rank()),
      call_(std::move(call)),
      now_(now) {}

void HangAnalyzer::poll_peers() { explore(kLongAgo, now_ - kShortestProbeGap / 2, kMostFollowed); }

absl::Status HangAnalyzer::departure(absl::Span<const int> lost, Presence how_lost,
                                     absl::Span<const int> left) const {
  // The earliest failure that explains a rank's going. An abort explains no death.
  ErrorReport reason;
  const auto unexplained = [&](absl::Span<const int> ranks, Presence how) {
    std::vector<int> rest;
    for (const int rank : ranks) {
      const ErrorReport plight = backend_.plight_of(rank);
      if (!is_news(plight.cause()) || (is_lost(how) && plight.code == absl::StatusCode::kAborted)) {
        rest.push_back(rank);
      } else if (reason.code == absl::StatusCode::kOk || plight.since < reason.since) {
        reason = plight;
      }
    }
    return rest;
  };
  const std::vector<int> dead = unexplained(lost, how_lost);
  const std::vector<int> absent = unexplained(left, Presence::kLeft);
  if (dead.empty() && reason.code != absl::StatusCode::kOk) return reason.cause();
  return detail::departure(call_.context, call_.operation, rank_, dead.empty() ? absent : dead,
                           dead.empty() ? Presence::kLeft : how_lost);
}

absl::Status HangAnalyzer::propagated_error() {
  for (const int rank : call_.missing) {
    const ErrorReport plight = backend_.plight_of(rank);
    absl::Status cause = plight.cause();
    if (now_ < std::max(call_.since, plight.since) + kGraceAfterFailure) continue;
    // Another call that is no older than the cycle's error is an attempt to get over it.
    const FailureCause found = cause_of(cause);
    const FailureCause::Edge own{rank_, rank, call_id(call_.context)};
    const bool in_cycle =
        found.kind == FailureCause::Kind::kCycle &&
        (call_.since + kSettled < plight.since || std::ranges::count(found.cycle, own) > 0);
    if (!in_cycle && !(found.is_loss() && is_news(cause))) continue;
    rank_error_.adopt(plight);
    return cause;
  }
  return absl::OkStatus();
}

absl::Status HangAnalyzer::deadlock() {
  // Every wait must have begun before one moment, and its ranks have been missing after it.
  const absl::Duration moment = now_ - kOldestWord;
  if (call_.confirmed < moment) return absl::OkStatus();
  explore(now_ - kSettled);
  const auto settled = [&](const Wait& wait) {
    return wait.since < moment && wait.confirmed >= moment;
  };
  // A rank is stuck if it is parked, and each of its waits needs a rank that is stuck.
  std::set<int> stuck;
  for (const auto& [rank, report] : reports_) {
    if (report.count > 0 && report.state == WaitState::kParked &&
        std::ranges::all_of(waits_in(report), settled)) {
      stuck.insert(rank);
    }
  }
  const auto needs_stuck = [&](absl::Span<const int> ranks) {
    return std::ranges::any_of(ranks, [&](int rank) { return stuck.contains(rank); });
  };
  const auto may_move = [&](int rank) {
    return !std::ranges::all_of(waits_in(reports_[rank]),
                                [&](const Wait& wait) { return needs_stuck(missing_in(wait)); });
  };
  while (std::erase_if(stuck, may_move) > 0) {
  }
  if (!needs_stuck(call_.missing)) return absl::OkStatus();
  std::erase_if(reports_, [&](const auto& entry) { return !stuck.contains(entry.first); });
  return cycle();
}

absl::Status HangAnalyzer::timeout(absl::Duration limit, absl::Duration overdue) {
  if (call_.missing.empty()) return absl::OkStatus();
  explore(overdue - limit / 2, std::max(overdue, now_ - kShortestProbeGap), kSmallGroup);
  if (awaits_answers(limit, overdue)) return absl::OkStatus();
  std::vector<int> late = ends(WaitState::kWaiting);
  // The others may well be waiting for these.
  const auto is_unknown = [&](int rank) { return !is_accounted_for(rank, limit, overdue); };
  if (!std::ranges::all_of(late, is_unknown)) std::erase_if(late, is_unknown);
  for (const int rank : reach(WaitState::kWaiting)) {
    // It gave up on another rank first, and may have gone on to wait elsewhere.
    const ErrorReport plight = backend_.plight_of(rank);
    absl::Status cause = plight.cause();
    const bool relevant = plight.since > call_.since || std::ranges::binary_search(late, rank);
    if (relevant && (absl::IsDeadlineExceeded(cause) || cause_of(cause).is_loss()) &&
        is_news(cause)) {
      return cause;
    }
  }
  std::vector<std::string> details;
  for (const int rank : absl::MakeSpan(late).subspan(0, kMostDetails)) {
    details.push_back(last_seen(rank));
  }
  if (late.empty() || ends(WaitState::kElsewhere).empty()) {
    FUNCOL_RETURN_IF_ERROR(network_stall(limit));
    if (late.empty()) return cycle();
    // The late ranks' posted calls would close a cycle, but no thread is blocked in those calls.
    details.insert(details.begin(), text("no thread of ", name_ranks(late), " is waiting"));
  }
  std::vector<int> held_up;
  for (const int rank : call_.missing) {
    if (!std::ranges::binary_search(late, rank)) held_up.push_back(rank);
  }
  const bool direct = held_up.size() + late.size() == call_.missing.size();
  return lateness(call_.context, call_.operation, rank_, late,
                  direct ? std::vector<int>() : held_up, limit, details);
}

void HangAnalyzer::explore(absl::Duration oldest, absl::Duration since, int breadth) {
  std::vector<std::pair<int, absl::Duration>> unread;
  const auto follow = [&](absl::Span<const int> missing, absl::Duration awaited_since) {
    for (int index = 0; index < std::ssize(missing); ++index) {
      const int rank = missing[index];
      // Before the report is read, which is then at least as new.
      const ProbeState contact = backend_.ask_after(rank, index < breadth ? since : kLongAgo);
      if (!reports_.contains(rank)) contacts_[rank] = contact;
      unread.emplace_back(rank, awaited_since);
    }
  };
  follow(call_.missing, call_.since);
  while (!unread.empty()) {
    const auto [rank, awaited_since] = unread.back();
    unread.pop_back();
    if (reports_.contains(rank)) continue;
    WaitReport& report = reports_[rank] = backend_.waits_of(rank);
    // What it waited for before it was itself awaited may have come since.
    if (report.written < std::max(oldest, awaited_since)) report = {};
    drop_posted_waits(report);
    for (const Wait& wait : waits_in(report)) follow(missing_in(wait), wait.since);
  }
}

bool HangAnalyzer::is_accounted_for(int rank, absl::Duration limit, absl::Duration overdue) const {
  const ProbeState& contact = contacts_.at(rank);
  if (contact.answered >= overdue) return !reports_.at(rank).unsure;
  return now_ - contact.silent_since >= suspicious_silence(limit) && now_ - overdue >= kCatchingUp;
}

bool HangAnalyzer::awaits_answers(absl::Duration limit, absl::Duration overdue) const {
  if (now_ - overdue >= std::clamp(limit, 3 * kProbeTimeout, absl::Seconds(2))) return false;
  return std::ranges::any_of(contacts_, [&](const auto& entry) {
    const auto& [rank, contact] = entry;
    if (contact.answered < overdue) {
      const bool asked = contact.silent_since != absl::InfiniteDuration();
      return asked && !is_accounted_for(rank, limit, overdue);
    }
    // A rank that has made the call and shows no wait is between two steps of it.
    const WaitReport& report = reports_.at(rank);
    return report.unsure ||
           (call_.in_transit && report.count == 0 && std::ranges::count(call_.missing, rank) > 0);
  });
}

absl::Status HangAnalyzer::network_stall(absl::Duration limit) const {
  const auto stall = [&](int rank, absl::Span<const int> missing, std::string_view call) {
    const std::string message =
        text("the network brought rank ", rank, " nothing from ", name_ranks(missing), " within ",
             limit, " for ", call, ", although no rank is late");
    return with_cause(absl::DeadlineExceededError(message), {.group = call_.context.group_key});
  };
  if (call_.confirmed == kLongAgo) {
    return stall(rank_, call_.missing, describe_call(call_.context, call_.operation));
  }
  for (const auto& [rank, report] : reports_) {
    for (const Wait& wait : waits_in(report)) {
      if (wait.confirmed == kLongAgo) return stall(rank, missing_in(wait), wait.call.view());
    }
  }
  return absl::OkStatus();
}

bool HangAnalyzer::is_end(int rank, WaitState least) const {
  const WaitReport& report = reports_.at(rank);
  return report.count == 0 || report.state < least;
}

std::set<int> HangAnalyzer::reach(WaitState least) const {
  std::set<int> seen(call_.missing.begin(), call_.missing.end());
  std::vector<int> unvisited = call_.missing;
  while (!unvisited.empty()) {
    const int rank = unvisited.back();
    unvisited.pop_back();
    if (is_end(rank, least)) continue;
    for (const Wait& wait : waits_in(reports_.at(rank))) {
      for (const int next : missing_in(wait)) {
        if (seen.insert(next).second) unvisited.push_back(next);
      }
    }
  }
  return seen;
}

std::vector<int> HangAnalyzer::ends(WaitState least) const {
  std::vector<int> found;
  for (const int rank : reach(least)) {
    // This rank's own program may be elsewhere, but it has made the call in question.
    if (is_end(rank, rank == rank_ ? WaitState::kElsewhere : least)) found.push_back(rank);
  }
  return found;
}

// From this call on, through ranks that all have reports, until one comes again.
absl::Status HangAnalyzer::cycle() const {
  constexpr int kMostLinks = 16;
  const auto next_of = [&](absl::Span<const int> ranks) {
    return *std::ranges::find_if(ranks, [&](int rank) { return reports_.contains(rank); });
  };
  int awaited = next_of(call_.missing);
  std::string message =
      text("ranks wait for each other in a cycle: ",
           link_of_cycle(rank_, awaited, describe_call(call_.context, call_.operation)));
  FailureCause cause{FailureCause::Kind::kCycle,
                     {},
                     {{rank_, awaited, call_id(call_.context)}},
                     call_.context.group_key};
  std::set<int> passed{rank_};
  while (passed.insert(awaited).second) {
    const int waiting = awaited;
    const WaitReport& report = reports_.at(waiting);
    if (report.count == 0) break;
    const Wait& wait = report.waits.front();
    awaited = next_of(missing_in(wait));
    if (passed.size() > kMostLinks) continue;
    message += text("; ", link_of_cycle(waiting, awaited, wait.call.view()));
    cause.cycle.push_back({waiting, awaited, wait.call_id});
  }
  if (passed.size() > kMostLinks) message += "; and so on";
  cause.ranks.assign(passed.begin(), passed.end());
  return with_cause(absl::DeadlineExceededError(message), std::move(cause));
}

bool HangAnalyzer::is_news(const absl::Status& cause) const {
  return !cause.ok() && !rank_error_.knew_of(cause, call_.operation.queued.epoch);
}

std::string HangAnalyzer::last_seen(int rank) const {
  const std::string last = backend_.last_call(rank);
  std::string seen = last.empty() ? text("rank ", rank, " has made no call")
                                  : text("the last call of rank ", rank, " was ", last);
  if (const WaitReport& report = reports_.at(rank); report.count > 0) {
    seen += text(", and it still needs ", name_ranks(missing_in(report.waits.front())), " for ",
                 report.waits.front().call.view());
  }
  if (const absl::Status cause = backend_.plight_of(rank).cause(); !cause.ok()) {
    seen += text(", and it has not got past this error: ", cause.message().substr(0, 1000));
  }
  return seen;
}

}  // namespace funcol::detail
