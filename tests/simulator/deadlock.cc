#include "deadlock.h"

namespace funcol::simulator {
namespace {

// Nodes are the streams, and then each device's host side.
class WaitGraph {
 public:
  WaitGraph(const std::vector<StreamPtr>& streams, const std::vector<BlockedThread>& threads)
      : streams_(streams), nodes_(streams.size() + machine().devices.size()) {
    for (const BlockedThread& thread : threads) add_thread(thread);
    for (size_t index = 0; index < streams.size(); ++index) add_stream(index);
  }

  std::string find_cycle() {
    for (size_t node = 0; node < nodes_.size(); ++node) {
      if (reaches_cycle(node)) return describe_cycle();
    }
    return {};
  }

 private:
  struct Node {
    std::string name;
    std::vector<size_t> edges;
    bool aborting = false;
    bool visited = false;
  };

  size_t host_node(int device) const { return streams_.size() + device; }

  void add_edges(Node& node, const Awaited& awaited) {
    for (size_t index = 0; index < streams_.size(); ++index) {
      if (std::ranges::count(awaited.streams, streams_[index].get()) > 0) {
        node.edges.push_back(index);
      }
    }
    for (const int device : awaited.hosts) node.edges.push_back(host_node(device));
  }

  void add_thread(const BlockedThread& thread) {
    Node& node = nodes_[host_node(thread.device)];
    node.name += node.name.empty() ? text("the host of device ", thread.device, " in ") : " and ";
    node.name += thread.call;
    node.aborting |= thread.awaited.abort;
    add_edges(node, thread.awaited);
  }

  void add_stream(size_t index) {
    const Op& head = *streams_[index]->queue.front();
    Awaited awaited;
    for (const OpPtr& op : head.after) awaited.add(op);
    if (awaited.streams.empty() && head.task) head.task->list_awaited(awaited);
    // The thread that could abort this kernel is itself stuck in another abort.
    if (awaited.abort && nodes_[host_node(head.device)].aborting) {
      awaited.hosts.push_back(head.device);
    }
    nodes_[index].name = text(head.name, " on device ", head.device);
    add_edges(nodes_[index], awaited);
  }

  // On finding a cycle, leaves `path_` ending with the repeated node.
  bool reaches_cycle(size_t node) {
    const bool on_path = std::ranges::count(path_, node) > 0;
    if (!on_path && nodes_[node].visited) return false;
    path_.push_back(node);
    if (on_path) return true;
    nodes_[node].visited = true;
    for (const size_t next : nodes_[node].edges) {
      if (reaches_cycle(next)) return true;
    }
    path_.pop_back();
    return false;
  }

  std::string describe_cycle() const {
    std::string members;
    for (auto node = std::ranges::find(path_, path_.back()); node != path_.end(); ++node) {
      members += text(members.empty() ? "" : " -> ", nodes_[*node].name);
    }
    return members;
  }

  const std::vector<StreamPtr>& streams_;
  std::vector<Node> nodes_;
  std::vector<size_t> path_;
};

}  // namespace

std::string find_wait_cycle(const std::vector<StreamPtr>& streams,
                            const std::vector<BlockedThread>& threads) {
  return WaitGraph(streams, threads).find_cycle();
}

}  // namespace funcol::simulator
