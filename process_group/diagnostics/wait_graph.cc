#include "diagnostics/wait_graph.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace funcol::detail {

WaitGraph::WaitId WaitGraph::add_wait(std::vector<int> missing) {
  missing_.push_back(std::move(missing));
  return missing_.size() - 1;
}

void WaitGraph::keep_only_deadlocked() {
  const auto may_end = [&](WaitId wait) {
    return std::ranges::none_of(missing_[wait], [&](int rank) { return blocked_.contains(rank); });
  };
  const auto may_move = [&](const auto& entry) {
    return std::ranges::any_of(entry.second, may_end);
  };
  while (std::erase_if(blocked_, may_move) > 0) {
  }
}

// A chain can be as long as the world is large, so there is no recursion.
WaitGraph::Verdict WaitGraph::follow(absl::Span<const WaitId> roots) const {
  enum class Mark : uint8_t { kUnseen, kOnPath, kDone };
  struct Frame {
    WaitId wait;
    // The edges that leave the wait. The last that has been taken leads to the next frame.
    std::vector<Edge> edges = {};
    size_t taken = 0;
  };
  Verdict verdict;
  std::vector<Mark> marks(missing_.size(), Mark::kUnseen);
  std::vector<Frame> stack;
  const auto enter = [&](WaitId wait) {
    if (marks[wait] != Mark::kUnseen) return;
    marks[wait] = Mark::kOnPath;
    verdict.waits.push_back(wait);
    stack.push_back({wait});
    for (const int rank : missing_[wait]) {
      const auto blocked = blocked_.find(rank);
      (blocked == blocked_.end() ? verdict.culprits : verdict.bystanders).insert(rank);
      if (blocked == blocked_.end()) continue;
      for (const WaitId next : blocked->second) stack.back().edges.push_back({rank, next});
    }
  };
  for (const WaitId root : roots) {
    enter(root);
    while (!stack.empty()) {
      Frame& top = stack.back();
      if (top.taken == top.edges.size()) {
        marks[top.wait] = Mark::kDone;
        stack.pop_back();
        continue;
      }
      const WaitId next = top.edges[top.taken++].wait;
      if (marks[next] == Mark::kOnPath && verdict.path.empty()) {
        for (const Frame& frame : stack) verdict.path.push_back(frame.edges[frame.taken - 1]);
        verdict.cycle_start = std::ranges::find(stack, next, &Frame::wait) - stack.begin();
      }
      enter(next);
    }
  }
  return verdict;
}

}  // namespace funcol::detail
