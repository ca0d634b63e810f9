#include "diagnostics/wait_graph.h"

#include <set>
#include <vector>

#include "support/catch.h"

namespace funcol::detail {
namespace {

std::vector<int> ranks_in_cycle(const WaitGraph::Verdict& verdict) {
  std::vector<int> ranks;
  for (size_t edge = verdict.cycle_start; edge < verdict.path.size(); ++edge) {
    ranks.push_back(verdict.path[edge].rank);
  }
  return ranks;
}

TEST_CASE("Two ways to one late rank are no cycle, and unreached waits blame nobody") {
  WaitGraph graph;
  const auto root = graph.add_wait({1, 2});
  const auto shared = graph.add_wait({3});
  graph.block(1, shared);
  graph.block(2, shared);
  graph.block(4, graph.add_wait({5}));
  const WaitGraph::Verdict verdict = graph.follow({root});
  CHECK(verdict.waits == std::vector{root, shared});
  CHECK(verdict.culprits == std::set{3});
  CHECK(verdict.bystanders == std::set{1, 2});
  CHECK(verdict.path.empty());
}

TEST_CASE("A cycle is told apart from the way to it, and is a deadlock unless a rank can leave") {
  WaitGraph graph;
  const auto root = graph.add_wait({9, 1});
  graph.block(1, graph.add_wait({2}));
  graph.block(2, graph.add_wait({3}));
  const auto closing = graph.add_wait({2, 9});
  graph.block(3, closing);
  CHECK(graph.follow({root}).path.size() == 4);
  CHECK(ranks_in_cycle(graph.follow({root})) == std::vector{3, 2});

  const bool can_leave = GENERATE(false, true);
  if (can_leave) graph.block(3, graph.add_wait({9}));
  graph.keep_only_deadlocked();
  CHECK(graph.follow({root}).path.empty() == can_leave);
}

TEST_CASE("A chain of waits may be as long as the world is large") {
  constexpr int kRanks = 1 << 16;
  WaitGraph graph;
  for (int rank = 0; rank < kRanks; ++rank) graph.block(rank, graph.add_wait({rank + 1}));
  CHECK(graph.follow({0}).culprits == std::set{kRanks});
}

}  // namespace
}  // namespace funcol::detail
