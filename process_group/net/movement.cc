#include <absl/functional/function_ref.h>

#include <algorithm>
#include <vector>

#include "net/patterns.h"

namespace funcol::detail::net {
namespace {

// Below this, the latency of a step for each rank outweighs the bytes that those steps save.
constexpr int64_t kShortestPiece = 32 << 10;

void gather_round_ring(Schedule& schedule, Chunk input, Chunks outputs) {
  const Topology& topology = schedule.topology();
  for (int step = 0; step + 1 < topology.size(); ++step) {
    schedule.send(topology.behind(-1), step == 0 ? input : outputs[topology.behind(step)]);
    schedule.receive(topology.behind(1), outputs[topology.behind(step + 1)]);
    schedule.wait();
  }
  schedule.copy(input, outputs[topology.rank()]);
}

// The next two functions leave their last sends unfinished. A position counts hosts from the root.
using AgentAt = absl::FunctionRef<int(int position)>;

void pass_down_tree(Schedule& schedule, int position, AgentAt agent_at, Chunk data) {
  int reach = 1;
  while (reach <= position) reach *= 2;
  if (position > 0) {
    schedule.receive(agent_at(position - reach / 2), data);
    schedule.wait();
  }
  for (; position + reach < schedule.topology().hosts(); reach *= 2) {
    schedule.send(agent_at(position + reach), data);
  }
}

// Each host sends the data once, and passes a segment on while the next arrives.
void pass_along_chain(Schedule& schedule, int position, AgentAt agent_at, Chunk data) {
  const int hosts = schedule.topology().hosts();
  const int64_t segment = std::min<int64_t>(data.bytes / hosts, 512 << 10);
  for (int64_t from = 0; from < data.bytes; from += segment) {
    if (position > 0) {
      schedule.receive(agent_at(position - 1), data.slice(from, segment));
      schedule.wait();
    }
    if (position + 1 < hosts) schedule.send(agent_at(position + 1), data.slice(from, segment));
  }
}

}  // namespace

bool suits_ring(const Topology& topology, Chunks pieces) {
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

void broadcast_across_hosts(Schedule& schedule, int root, Chunk input, Chunk output) {
  const Topology& topology = schedule.topology();
  const int hosts = topology.hosts();
  const int position = (topology.own_host() - topology.host_of(root) + hosts) % hosts;
  const auto agent_at = [&](int at) {
    return topology.carrier((topology.host_of(root) + at) % hosts, root);
  };
  const bool is_agent = agent_at(position) == topology.rank();
  const Chunk data = topology.rank() == root ? input : output;
  if (is_agent) {
    const bool suits_chain = hosts > 2 && data.bytes / hosts >= kShortestPiece;
    (suits_chain ? pass_along_chain : pass_down_tree)(schedule, position, agent_at, data);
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
