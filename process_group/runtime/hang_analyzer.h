// Follows what other ranks report, to find why a call stands still. Ranks are ranks of the world.
#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <absl/types/span.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/diagnosis.h"
#include "transport/backend.h"
#include "transport/rank_reports.h"

namespace funcol::detail {

// A call that stands still.
struct StalledOp {
  OpContext context;
  const Operation& operation;
  std::vector<int> missing;
  absl::Duration since;
  // Both as Channel's.
  bool in_transit;
  absl::Duration confirmed;
};

class HangAnalyzer {
 public:
  HangAnalyzer(Backend& backend, RankError& plight, StalledOp call, absl::Duration now);

  // Asks for the reports of all that the call depends on, which a later inquiry will read.
  void poll_peers();

  // For a call whose group these ranks have been lost from or have left: who is to blame.
  absl::Status departure(absl::Span<const int> lost, Presence how_lost,
                         absl::Span<const int> left) const;
  // A failure that has stopped a missing rank and that this call should share at once, or OK: a
  // cycle that it stood in, or the loss of a rank, unless the program knew of that and called
  // anyway.
  absl::Status propagated_error();
  // The cycle, if no rank that the call depends on can ever move, and otherwise OK.
  absl::Status deadlock();
  // The error once time has run out, which was first noticed at `overdue`. OK if no rank is missing
  // any more, and for a short while if answers from other hosts are still to come.
  absl::Status timeout(absl::Duration limit, absl::Duration overdue);

 private:
  // Reads the reports of all that the call depends on. Of a rank that is blocked in some of its
  // calls it keeps only those. A report older than `oldest` is from a rank
  // that has stopped. The first `breadth` ranks of each wait are asked, unless they have been
  // `since`.
  void explore(absl::Duration oldest, absl::Duration since = kLongAgo, int breadth = 0);
  // Whether the rank has answered since `overdue`, or has shown that it will not.
  bool is_accounted_for(int rank, absl::Duration limit, absl::Duration overdue) const;
  bool awaits_answers(absl::Duration limit, absl::Duration overdue) const;
  // For waits that go round in a circle: the one that no rank holds up, or OK.
  absl::Status network_stall(absl::Duration limit) const;
  // The ranks that the call depends on, looking past those that are at least this attentive.
  std::set<int> reach(WaitState least) const;
  bool is_end(int rank, WaitState least) const;
  // The ranks at the ends of the waits, looking past those that are at least this attentive.
  std::vector<int> ends(WaitState least) const;
  absl::Status cycle() const;
  bool is_news(const absl::Status& cause) const;
  std::string last_seen(int rank) const;

  Backend& backend_;
  RankError& rank_error_;
  int rank_;
  StalledOp call_;
  absl::Duration now_;
  // With no waits for a rank that is not known to be waiting.
  std::map<int, WaitReport> reports_;
  std::map<int, ProbeState> contacts_;
};

}  // namespace funcol::detail
