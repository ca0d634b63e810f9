#include "runtime/awaited_calls.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "runtime/device_queue.h"
#include "runtime/op_queue.h"

namespace funcol::detail {
namespace {

// What each queued call, and each future that derives from a call, cannot finish without.
class Dependencies {
 public:
  explicit Dependencies(absl::Span<OpQueue* const> queues) {
    for (const OpQueue* queue : queues) {
      // By tag, the latest call. Only messages have tags.
      std::map<int, const Operation*> latest;
      for (const Operation* call = queue->head(); call != nullptr; call = call->queued.next) {
        if (call->role() == Operation::Role::kEndMarker) {
          for (const auto& [tag, last] : latest) nodes_[call].needs.push_back(last);
        } else if (const Operation* previous = std::exchange(latest[call->call().tag], call)) {
          nodes_[call].needs.push_back(previous);
        }
        add_call(*call);
      }
    }
  }

  void follow(const Awaited& awaited) {
    // Work that derives from no queued call continues a call that only the GPU still holds.
    const bool unknown = awaited.device_sequence == 0 && !nodes_.contains(awaited.work);
    std::vector<const void*> unvisited{awaited.work};
    need_device(unknown ? UINT64_MAX : awaited.device_sequence, unvisited);
    while (!unvisited.empty()) {
      const auto found = nodes_.find(unvisited.back());
      unvisited.pop_back();
      if (found == nodes_.end() || std::exchange(found->second.needed, true)) continue;
      const Node& node = found->second;
      unvisited.insert(unvisited.end(), node.needs.begin(), node.needs.end());
      need_device(node.device_sequence, unvisited);
    }
  }

  bool is_needed(const Operation* call) const { return nodes_.at(call).needed; }
  DependencySearch summary() const { return {needs_device_, nodes_.size()}; }

 private:
  // An Operation or a Completion.
  struct Node {
    std::vector<const void*> needs;
    // The node needs the GPU's calls up to this place in their order.
    uint64_t device_sequence = 0;
    bool needed = false;
  };

  void add_call(const Operation& call) {
    Node& node = nodes_[&call];
    node.device_sequence = call.device_sequence();
    if (node.device_sequence != 0) on_device_.emplace(node.device_sequence, &call);
    call.for_each_pending_operand([&](const Completion& operand) {
      node.needs.push_back(&operand);
      node.device_sequence = std::max(node.device_sequence, Awaited::of(operand).device_sequence);
    });
    call.for_each_result([&](const Completion& result) {
      nodes_[&result].needs.push_back(&call);
      add_dependents(result);
    });
  }

  // No dependent can finish while `result` is pending, so all stay alive. A chain may be deeper
  // than the stack.
  void add_dependents(const Completion& result) {
    std::vector<const Completion*> unvisited{&result};
    while (!unvisited.empty()) {
      const Completion* work = unvisited.back();
      unvisited.pop_back();
      if (!expanded_.insert(work).second) continue;
      work->for_each_dependent([&](const Completion& dependent) {
        nodes_[&dependent].needs.push_back(work);
        unvisited.push_back(&dependent);
      });
    }
  }

  // A GPU runs its calls in one order, whatever their groups.
  void need_device(uint64_t sequence, std::vector<const void*>& unvisited) {
    needs_device_ |= sequence != 0;
    while (!on_device_.empty() && on_device_.begin()->first <= sequence) {
      unvisited.push_back(on_device_.extract(on_device_.begin()).mapped());
    }
  }

  std::unordered_map<const void*, Node> nodes_;
  std::unordered_set<const Completion*> expanded_;
  // By their place in the GPU's order, the calls that are not yet known to be needed.
  std::multimap<uint64_t, const Operation*> on_device_;
  bool needs_device_ = false;
};

}  // namespace

Awaited Awaited::of(const Completion& work) {
  return {&work, work.launch() != nullptr ? work.launch()->sequence() : 0};
}

DependencySearch mark_awaited_queues(absl::Span<OpQueue* const> queues,
                                     absl::Span<const Awaited> awaited, absl::Duration now) {
  if (awaited.empty()) {
    for (OpQueue* queue : queues) {
      if (queue->awaited()) queue->mark_awaited([](const Operation&) { return false; }, now);
    }
    return {};
  }
  Dependencies dependencies(queues);
  for (const Awaited& each : awaited) dependencies.follow(each);
  for (OpQueue* queue : queues) {
    queue->mark_awaited([&](const Operation& call) { return dependencies.is_needed(&call); }, now);
  }
  return dependencies.summary();
}

}  // namespace funcol::detail
