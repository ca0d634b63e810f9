// Finds why a call is stalled, from the states of other ranks. Ranks are ranks of the world.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/time/time.h>
#include <absl/types/span.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "diagnostics/arrival.h"
#include "diagnostics/failure_messages.h"
#include "diagnostics/wait_graph.h"
#include "transport/backend.h"

namespace funcol::detail {

// Whether the program already knew of an error when it made the call in question.
using WasKnown = absl::FunctionRef<bool(const absl::Status&)>;

// The error of a `call` that needs ranks which have `gone`. A rank that went after a failure is not
// blamed, and the earliest such failure is returned if no death remains to be blamed.
absl::Status blame_departures(absl::Span<const RankState> gone, WasKnown was_known,
                              uint64_t group_key, std::string_view call);

struct StalledOp {
  // Without its `call`, since most analyses find nothing to word.
  OpContext context;
  // Returns the context with its `call`.
  std::function<OpContext()> describe;
  // Returns OpContext::summary with fewer arguments, as in this rank's WaitReport.
  std::function<std::string()> summarize;
  MissingRanks missing;
  absl::Duration since;
};

// Answers one question about a stalled call, as of `now`.
class HangAnalyzer {
 public:
  HangAnalyzer(ControlPlane& control, StalledOp op, absl::Duration now)
      : control_(control), op_(std::move(op)), now_(now) {}

  // Probes the ranks that the call depends on, so that a later analysis finds their states current.
  void poll_peers();
  // A missing rank whose error this call should share at once: a cycle that the call is part of, or
  // the loss of a rank that the program did not know of.
  std::optional<RankState> propagated_error(WasKnown was_known) const;
  // The cycle, if no rank that the call depends on can ever move, and otherwise OK.
  absl::Status deadlock();
  // The error once time has run out, which was first noticed at `overdue`. OK if no rank is missing
  // any more, and for a short while if answers from other hosts are still to come.
  absl::Status timeout(absl::Duration limit, absl::Duration overdue, WasKnown was_known);

 private:
  // Reads the states of the ranks that the call depends on. A report older than `oldest` is from a
  // rank that has stopped. Probes the first `breadth` ranks of each wait, as ControlPlane::probe.
  void gather_states(absl::Duration oldest, absl::Duration since = kLongAgo, int breadth = 0);
  // Wait 0 is the stalled call, in which this rank is blocked if `blocks_self`. A rank is blocked
  // in its reported waits if `is_blocked` accepts its report.
  WaitGraph make_graph(absl::FunctionRef<bool(const WaitReport&)> is_blocked, bool blocks_self);
  // For a missing rank: kUnknown until it has answered since `overdue`, or shown that it will not.
  Arrival arrival_of(const RankState& state, absl::Duration limit, absl::Duration overdue) const;
  bool awaits_answers(absl::Duration limit, absl::Duration overdue) const;
  // For waits that form a cycle: the error of the wait that no rank holds up, or OK.
  absl::Status find_network_stall(absl::Duration limit) const;
  absl::Status describe_cycle(absl::Span<const WaitGraph::Edge> path) const;

  ControlPlane& control_;
  StalledOp op_;
  absl::Duration now_;
  // A rank that is not known to be waiting has no waits here.
  std::map<int, RankState> states_;
  // By WaitId in the latest graph. The first entry, for the stalled call, is null.
  std::vector<const WaitReport::Wait*> waits_;
};

}  // namespace funcol::detail
