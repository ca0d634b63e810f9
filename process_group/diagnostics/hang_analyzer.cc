#include "diagnostics/hang_analyzer.h"

#include <algorithm>

#include "base/status.h"
#include "transport/probe_timing.h"

namespace funcol::detail {
namespace {

// A rank that has met a failure may yet arrive, and has this long to.
constexpr absl::Duration kGraceAfterFailure = absl::Milliseconds(20);
// A wait that has lasted this long is no passing delay.
constexpr absl::Duration kSettled = absl::Seconds(1);
// News that a rank has not arrived may take this long to pass through other ranks.
constexpr absl::Duration kOldestNews = absl::Seconds(2);
// This rank may itself have been paused, with the answers that it misses waiting to be read.
constexpr absl::Duration kCatchingUp = absl::Milliseconds(50);

constexpr WaitGraph::WaitId kStalledOp = 0;

using Wait = WaitReport::Wait;

// A rank that is blocked in some calls does not wait in the calls that it has only posted.
void drop_posted_waits(WaitReport& report) {
  if (report.state == WaitState::kNotWaiting) return;
  for (const Wait& wait : std::exchange(report.waits, {})) {
    if (wait.awaited) report.waits.push_back(wait);
  }
}

enum class Occasion { kRankHasGone, kCallIsStalled, kCallTimedOut };

// Whether the error that a missing rank has published explains its absence. If so, the waiting call
// fails with that error, and the rank is not blamed.
bool explains_absence(const RankState& state, Occasion occasion, WasKnown was_known) {
  if (state.error.ok() || was_known(state.error)) return false;
  // An abort explains no death.
  if (occasion == Occasion::kRankHasGone)
    return !is_lost(state.presence) || !absl::IsAborted(state.error);
  return cause_of(state.error).is_loss() ||
         (occasion == Occasion::kCallTimedOut && absl::IsDeadlineExceeded(state.error));
}

}  // namespace

absl::Status blame_departures(absl::Span<const RankState> gone, WasKnown was_known,
                              uint64_t group_key, std::string_view call) {
  const RankState* earliest = nullptr;
  std::vector<int> dead;
  std::vector<int> left;
  Presence how_lost = Presence::kDied;
  for (const RankState& state : gone) {
    if (state.presence == Presence::kCutOff) how_lost = state.presence;
    if (!explains_absence(state, Occasion::kRankHasGone, was_known)) {
      (is_lost(state.presence) ? dead : left).push_back(state.rank);
    } else if (earliest == nullptr || state.error_since < earliest->error_since) {
      earliest = &state;
    }
  }
  if (!dead.empty()) return departure(dead, how_lost, group_key, call);
  return earliest != nullptr ? earliest->error : departure(left, Presence::kLeft, group_key, call);
}

void HangAnalyzer::poll_peers() {
  gather_states(kLongAgo, now_ - kShortestProbeGap / 2, kMostFollowed);
}

std::optional<RankState> HangAnalyzer::propagated_error(WasKnown was_known) const {
  for (const int rank : op_.missing.ranks) {
    RankState state = control_.state_of(rank);
    if (now_ < std::max(op_.since, state.error_since) + kGraceAfterFailure) continue;
    // Another call that is no older than the cycle's error is an attempt to recover from it.
    const FailureCause cause = cause_of(state.error);
    const FailureCause::Edge own{op_.context.rank, rank, op_.context.id()};
    const bool in_cycle =
        cause.kind == FailureCause::Kind::kCycle &&
        (op_.since + kSettled < state.error_since || std::ranges::count(cause.cycle, own) > 0);
    if (in_cycle || explains_absence(state, Occasion::kCallIsStalled, was_known)) return state;
  }
  return std::nullopt;
}

absl::Status HangAnalyzer::deadlock() {
  // Every wait must have begun before one moment, and its ranks have been missing after it.
  const absl::Duration moment = now_ - kOldestNews;
  if (op_.missing.confirmed < moment) return absl::OkStatus();
  gather_states(now_ - kSettled);
  const auto is_parked = [&](const WaitReport& report) {
    return !report.waits.empty() && report.state == WaitState::kParked &&
           std::ranges::all_of(report.waits, [&](const Wait& wait) {
             return wait.since < moment && wait.confirmed >= moment;
           });
  };
  const auto own = states_.find(op_.context.rank);
  WaitGraph graph = make_graph(is_parked, own != states_.end() && is_parked(own->second.report));
  graph.keep_only_deadlocked();
  const WaitGraph::Verdict verdict = graph.follow({kStalledOp});
  return verdict.path.empty() ? absl::OkStatus() : describe_cycle(verdict.path);
}

absl::Status HangAnalyzer::timeout(absl::Duration limit, absl::Duration overdue,
                                   WasKnown was_known) {
  const std::vector<int>& missing = op_.missing.ranks;
  if (missing.empty()) return absl::OkStatus();
  gather_states(overdue - limit / 2, std::max(overdue, now_ - kShortestProbeGap), kSmallGroup);
  if (awaits_answers(limit, overdue)) return absl::OkStatus();

  // This rank's own program may be elsewhere, but it has made the call in question.
  const auto own = states_.find(op_.context.rank);
  const bool blocks_self = own != states_.end() && !own->second.report.waits.empty();
  const auto follow_ranks_in = [&](WaitState least) {
    const auto is_blocked = [&](const WaitReport& report) { return report.state >= least; };
    return make_graph(is_blocked, blocks_self).follow({kStalledOp});
  };
  const WaitGraph::Verdict verdict = follow_ranks_in(WaitState::kWaiting);
  std::set<int> late = verdict.culprits;
  // A rank that has yet to answer may well be waiting for a rank that is known to be late.
  const auto is_unknown = [&](int rank) {
    return arrival_of(states_.at(rank), limit, overdue) == Arrival::kUnknown;
  };
  if (!std::ranges::all_of(late, is_unknown)) std::erase_if(late, is_unknown);

  std::vector<const RankState*> late_states;
  for (const auto& [rank, state] : states_) {
    if (!verdict.culprits.contains(rank) && !verdict.bystanders.contains(rank)) continue;
    if (late.contains(rank)) late_states.push_back(&state);
    // The rank gave up on another rank first, and may have gone on to wait elsewhere.
    if ((state.error_since > op_.since || late.contains(rank)) &&
        explains_absence(state, Occasion::kCallTimedOut, was_known)) {
      return state.error;
    }
  }
  // Whether the waits form a cycle, counting the calls that no thread is blocked in.
  const bool closed = late.empty() || follow_ranks_in(WaitState::kNotWaiting).culprits.empty();
  if (closed) FUNCOL_RETURN_IF_ERROR(find_network_stall(limit));
  if (late.empty()) return describe_cycle(verdict.path);

  std::vector<int> held_up = missing;
  std::erase_if(held_up, [&](int rank) { return late.contains(rank); });
  if (held_up.size() + late.size() == missing.size()) held_up.clear();
  return lateness(op_.describe(), late_states, held_up, limit, closed);
}

void HangAnalyzer::gather_states(absl::Duration oldest, absl::Duration since, int breadth) {
  std::vector<std::pair<int, absl::Duration>> unread;
  const auto follow = [&](const auto& missing, absl::Duration awaited_since) {
    for (int probed = 0; const int rank : missing) {
      if (probed++ < breadth) control_.probe(rank, since);
      unread.emplace_back(rank, awaited_since);
    }
  };
  follow(op_.missing.ranks, op_.since);
  while (!unread.empty()) {
    const auto [rank, awaited_since] = unread.back();
    unread.pop_back();
    if (states_.contains(rank)) continue;
    WaitReport& report = states_.emplace(rank, control_.state_of(rank)).first->second.report;
    // What the rank waited for before it was itself awaited may have arrived since.
    if (report.written < std::max(oldest, awaited_since)) report = {};
    drop_posted_waits(report);
    for (const Wait& wait : report.waits) follow(wait.missing, wait.since);
  }
}

WaitGraph HangAnalyzer::make_graph(absl::FunctionRef<bool(const WaitReport&)> is_blocked,
                                   bool blocks_self) {
  WaitGraph graph;
  graph.add_wait(op_.missing.ranks);
  waits_ = {nullptr};
  if (blocks_self) graph.block(op_.context.rank, kStalledOp);
  for (const auto& [rank, state] : states_) {
    if (!is_blocked(state.report)) continue;
    for (const Wait& wait : state.report.waits) {
      graph.block(rank, graph.add_wait({wait.missing.begin(), wait.missing.end()}));
      waits_.push_back(&wait);
    }
  }
  return graph;
}

Arrival HangAnalyzer::arrival_of(const RankState& state, absl::Duration limit,
                                 absl::Duration overdue) const {
  const bool silent = state.probe.answered < overdue && now_ - overdue >= kCatchingUp &&
                      now_ - state.probe.silent_since >= suspicious_silence(limit);
  return judge_arrival(
      {.silent = silent, .as_of = state.report.unsure ? kLongAgo : state.probe.answered}, overdue);
}

bool HangAnalyzer::awaits_answers(absl::Duration limit, absl::Duration overdue) const {
  if (now_ - overdue >= std::clamp(limit, 3 * kProbeTimeout, absl::Seconds(2))) return false;
  return std::ranges::any_of(states_, [&](const auto& entry) {
    const auto& [rank, state] = entry;
    if (state.probe.answered < overdue) {
      const bool probed = state.probe.silent_since != absl::InfiniteDuration();
      return probed && arrival_of(state, limit, overdue) == Arrival::kUnknown;
    }
    // A rank that has made the call and shows no wait is between two steps of the call.
    return state.report.unsure || (op_.missing.in_transit && state.report.waits.empty() &&
                                   std::ranges::count(op_.missing.ranks, rank) > 0);
  });
}

absl::Status HangAnalyzer::find_network_stall(absl::Duration limit) const {
  const uint64_t group = op_.context.group_key;
  if (op_.missing.confirmed == kLongAgo) {
    return network_stall(op_.context.rank, op_.missing.ranks, op_.summarize(), limit, group);
  }
  for (const auto& [rank, state] : states_) {
    for (const Wait& wait : state.report.waits) {
      if (wait.confirmed != kLongAgo) continue;
      return network_stall(rank, {wait.missing.begin(), wait.missing.count}, wait.call.view(),
                           limit, group);
    }
  }
  return absl::OkStatus();
}

absl::Status HangAnalyzer::describe_cycle(absl::Span<const WaitGraph::Edge> path) const {
  const std::string summary = op_.summarize();
  std::vector<CycleLink> links{{{op_.context.rank, path[0].rank, op_.context.id()}, summary}};
  for (size_t next = 1; next < path.size(); ++next) {
    const Wait& wait = *waits_[path[next - 1].wait];
    links.push_back({{path[next - 1].rank, path[next].rank, wait.call_id}, wait.call.view()});
  }
  return wait_cycle(links, op_.context.group_key);
}

}  // namespace funcol::detail
