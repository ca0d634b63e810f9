// Who waits for whom. The live diagnosis fills the graph from the ranks' states, and `funcol trace`
// from their flight records. It reads no clock and asks no rank.
#pragma once

#include <absl/types/span.h>

#include <cstddef>
#include <map>
#include <set>
#include <vector>

namespace funcol::detail {

class WaitGraph {
 public:
  // Names a call that cannot finish until some ranks arrive. Waits count from 0, as they are added.
  using WaitId = size_t;

  struct Edge {
    int rank;
    // The wait that `rank` is blocked in.
    WaitId wait;
  };

  struct Verdict {
    // The waits that were reached, in depth-first order.
    std::vector<WaitId> waits;
    // The ranks that those waits miss: a culprit is blocked in no wait, and a bystander is.
    std::set<int> culprits;
    std::set<int> bystanders;
    // The way from a root round the first cycle, or empty. Each edge's rank is missing from the
    // previous edge's wait. The edges from `cycle_start` on are the cycle itself.
    std::vector<Edge> path;
    size_t cycle_start = 0;
  };

  WaitId add_wait(std::vector<int> missing);
  void block(int rank, WaitId wait) { blocked_[rank].push_back(wait); }
  // Unblocks every rank that may yet move, because one of its waits needs no rank that stays
  // blocked. The ranks that remain are deadlocked.
  void keep_only_deadlocked();

  // Walks from `roots` to the ranks that they miss, and on to the waits of those ranks.
  Verdict follow(absl::Span<const WaitId> roots) const;

 private:
  // By WaitId.
  std::vector<std::vector<int>> missing_;
  std::map<int, std::vector<WaitId>> blocked_;
};

}  // namespace funcol::detail
