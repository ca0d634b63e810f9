#include "runtime/inquiry.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/lists.h"
#include "base/status.h"
#include "runtime/plight.h"

namespace funcol::detail {
namespace {

// A rank that has met a failure may yet arrive, and has this long to.
constexpr absl::Duration kGraceAfterFailure = absl::Milliseconds(20);
constexpr std::string_view kCycle = "ranks wait for each other in a cycle";

using Wait = WaitReport::Wait;

absl::Span<const Wait> waits_in(const WaitReport& report) {
  return absl::MakeSpan(report.waits).first(report.count);
}

absl::Span<const int> missing_in(const Wait& wait) {
  return absl::MakeSpan(wait.missing).first(wait.missing_count);
}

}  // namespace

absl::Status cause_of_going(const Backend& backend, absl::Span<const int> gone) {
  PlightReport earliest;
  for (const int rank : gone) {
    const PlightReport plight = backend.plight_of(rank);
    if (plight.code == absl::StatusCode::kOk) continue;
    if (earliest.code == absl::StatusCode::kOk || plight.since < earliest.since) earliest = plight;
  }
  return earliest.cause();
}

Inquiry::Inquiry(Backend& backend, int rank, std::vector<int> missing, absl::Duration since,
                 absl::Duration now)
    : backend_(backend), rank_(rank), missing_(std::move(missing)), since_(since), now_(now) {}

absl::Status Inquiry::contagion(int known_gone) const {
  for (const int rank : missing_) {
    const PlightReport plight = backend_.plight_of(rank);
    if (now_ < std::max(since_, plight.since) + kGraceAfterFailure) continue;
    const bool loss =
        plight.code == absl::StatusCode::kUnavailable && count_gone(backend_) > known_gone;
    if (loss || (plight.message.view().starts_with(kCycle) && since_ < plight.since)) {
      return plight.cause();
    }
  }
  return absl::OkStatus();
}

absl::Status Inquiry::deadlock(const Scene& scene, const Operation& operation) {
  explore(now_ - absl::Seconds(1));
  // A rank is stuck if it is parked, and each of its waits needs a rank that is stuck.
  std::set<int> stuck;
  for (const auto& [rank, report] : reports_) {
    if (report.count > 0 && report.attention == Attention::kParked) stuck.insert(rank);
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
  if (!needs_stuck(missing_)) return absl::OkStatus();
  std::erase_if(reports_, [&](const auto& entry) { return !stuck.contains(entry.first); });
  return cycle(scene, operation);
}

absl::Status Inquiry::timeout(const Scene& scene, const Operation& operation,
                              absl::Duration limit) {
  if (missing_.empty()) return absl::OkStatus();
  explore(now_ - limit / 2);
  if (ends(Attention::kElsewhere).empty()) return cycle(scene, operation);
  const std::vector<int> late = ends(Attention::kWaiting);
  for (const int rank : late) {
    // It gave up on another rank first.
    const absl::Status cause = backend_.plight_of(rank).cause();
    if (absl::IsDeadlineExceeded(cause) || absl::IsUnavailable(cause)) return cause;
  }
  std::vector<std::string> details;
  for (const int rank : absl::MakeSpan(late).subspan(0, kMostDetails)) {
    details.push_back(last_seen(rank));
  }
  std::vector<int> held_up;
  for (const int rank : missing_) {
    if (!std::ranges::binary_search(late, rank)) held_up.push_back(rank);
  }
  const bool direct = held_up.size() + late.size() == missing_.size();
  return lateness(scene, operation, rank_, late, direct ? std::vector<int>() : held_up, limit,
                  details);
}

void Inquiry::explore(absl::Duration oldest) {
  std::vector<std::pair<int, absl::Duration>> unread;
  unread.reserve(missing_.size());
  for (const int rank : missing_) unread.emplace_back(rank, since_);
  while (!unread.empty()) {
    const auto [rank, awaited_since] = unread.back();
    unread.pop_back();
    if (reports_.contains(rank)) continue;
    WaitReport& report = reports_[rank] = backend_.waits_of(rank);
    // What it waited for before it was itself awaited may have come since.
    if (report.written < std::max(oldest, awaited_since)) report.count = 0;
    for (const Wait& wait : waits_in(report)) {
      for (const int next : missing_in(wait)) unread.emplace_back(next, wait.since);
    }
  }
}

std::vector<int> Inquiry::ends(Attention least) const {
  std::set<int> seen(missing_.begin(), missing_.end());
  std::vector<int> unvisited = missing_;
  std::vector<int> found;
  while (!unvisited.empty()) {
    const int rank = unvisited.back();
    unvisited.pop_back();
    const WaitReport& report = reports_.at(rank);
    // This rank's own program may be elsewhere, but it has made the call in question.
    if (report.count == 0 || (report.attention < least && rank != rank_)) {
      found.push_back(rank);
      continue;
    }
    for (const Wait& wait : waits_in(report)) {
      for (const int next : missing_in(wait)) {
        if (seen.insert(next).second) unvisited.push_back(next);
      }
    }
  }
  std::ranges::sort(found);
  return found;
}

// From this call on, through ranks that all have reports, until one comes again.
absl::Status Inquiry::cycle(const Scene& scene, const Operation& operation) const {
  constexpr int kMostLinks = 16;
  const auto next_of = [&](absl::Span<const int> ranks) {
    return *std::ranges::find_if(ranks, [&](int rank) { return reports_.contains(rank); });
  };
  int awaited = next_of(missing_);
  std::string message = text(kCycle, ": rank ", rank_, " waits for rank ", awaited, " in ",
                             describe_call(scene, operation));
  std::set<int> passed{rank_};
  while (passed.insert(awaited).second) {
    const int waiting = awaited;
    const Wait& wait = reports_.at(waiting).waits.front();
    awaited = next_of(missing_in(wait));
    if (passed.size() > kMostLinks)
      return absl::DeadlineExceededError(text(message, "; and so on"));
    message += text("; rank ", waiting, " waits for rank ", awaited, " in ", wait.call.view());
  }
  return absl::DeadlineExceededError(message);
}

std::string Inquiry::last_seen(int rank) const {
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
