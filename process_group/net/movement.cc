#include <algorithm>
#include <vector>

#include "net/patterns.h"

namespace funcol::detail::net {
namespace {

void gather_round_ring(Schedule& schedule, Chunk input, Chunks outputs) {
  const Topology& topology = schedule.topology();
  for (int step = 0; step + 1 < topology.size(); ++step) {
    schedule.send(topology.behind(-1), step == 0 ? input : outputs[topology.behind(step)]);
    schedule.receive(topology.behind(1), outputs[topology.behind(step + 1)]);
    schedule.wait();
  }
  schedule.copy(input, outputs[topology.rank()]);
}

}  // namespace

bool suits_ring(const Topology& topology, Chunks pieces) {
  // Below this, the steps' latency outweighs their order.
  constexpr int64_t kShortestPiece = 32 << 10;
  return topology.size() > 2 && topology.hosts() == topology.size() &&
         std::ranges::max(pieces, {}, &Chunk::bytes).bytes >= kShortestPiece;
}

std::vector<std::vector<int>> carrying_turns(const Topology& topology) {
  std::vector<std::vector<int>> turns;
  std::vector<size_t> loads(topology.local_ranks().size());
  for (int member = 0; member < topology.size(); ++member) {
    const int place = topology.local_rank(topology.carrier(topology.own_host(), member));
    if (loads[place] == turns.size()) turns.emplace_back(loads.size(), kNobody);
    turns[loads[place]++][place] = member;
  }
  return turns;
}

void swap_pieces(Schedule& schedule, Chunks inputs, Chunks outputs, bool within_host) {
  const Topology& topology = schedule.topology();
  const int self = topology.rank();
  // Starting from the next rank spreads the load over the receivers.
  for (int step = 1; step < topology.size(); ++step) {
    const int to = topology.behind(-step);
    const int from = topology.behind(step);
    if (!topology.is_local(from)) schedule.receive(from, outputs[from]);
    if (!topology.is_local(to)) schedule.send(to, inputs[to]);
  }
  if (within_host && topology.shares_host()) {
    Transfer& local = schedule.add_local(Pattern::kAllToAll);
    for (const int peer : topology.local_ranks()) {
      local.input.add_listed(peer == self ? View() : inputs[peer].view());
      local.output.add_listed(peer == self ? View() : outputs[peer].view());
    }
  }
  schedule.copy(inputs[self], outputs[self]);
  schedule.wait();
}

void gather_everywhere(Schedule& schedule, Chunk input, Chunks outputs) {
  const Topology& topology = schedule.topology();
  const int self = topology.rank();
  if (suits_ring(topology, outputs)) return gather_round_ring(schedule, input, outputs);
  for (int step = 1; step < topology.hosts(); ++step) {
    schedule.send(topology.carrier((topology.own_host() + step) % topology.hosts(), self), input);
  }
  for (int member = 0; member < topology.size(); ++member) {
    if (member != self && topology.carrier(topology.own_host(), member) == self) {
      schedule.receive(member, outputs[member]);
    }
  }
  schedule.copy(input, outputs[self]);
  schedule.wait();
  if (!topology.shares_host()) return;

  for (const std::vector<int>& turn : carrying_turns(topology)) {
    Transfer& local = schedule.add_local(Pattern::kAllGather);
    for (const int member : turn) {
      local.output.add_listed(member == kNobody ? View() : outputs[member].view());
    }
    local.input.add(local.output.views()[topology.local_rank(self)]);
  }
}

void gather_at(Schedule& schedule, int root, Chunk input, Chunks outputs) {
  std::vector<Chunk> inputs(schedule.topology().size());
  inputs[root] = input;
  swap_pieces(schedule, inputs, outputs, schedule.topology().is_local(root));
}

// Down a binomial tree of hosts.
void broadcast_down_tree(Schedule& schedule, int root, Chunk input, Chunk output) {
  const Topology& topology = schedule.topology();
  const int hosts = topology.hosts();
  const int position = (topology.own_host() - topology.host_of(root) + hosts) % hosts;
  const auto agent_at = [&](int at) {
    return topology.carrier((topology.host_of(root) + at) % hosts, root);
  };
  const bool is_agent = agent_at(position) == topology.rank();
  const Chunk data = topology.rank() == root ? input : output;
  if (is_agent) {
    int reach = 1;
    while (reach <= position) reach *= 2;
    if (position > 0) {
      schedule.receive(agent_at(position - reach / 2), output);
      schedule.wait();
    }
    for (; position + reach < hosts; reach *= 2) schedule.send(agent_at(position + reach), data);
  }
  if (topology.shares_host()) {
    Transfer& local = schedule.add_local(Pattern::kBroadcast);
    local.root = topology.local_rank(agent_at(position));
    if (is_agent) local.input.add(data.view());
    local.output.add(output.view());
  } else {
    schedule.copy(data, output);
  }
  schedule.wait();
}

}  // namespace funcol::detail::net
