#include <algorithm>
#include <vector>

#include "base/status.h"
#include "net/patterns.h"

namespace funcol::detail::net {
namespace {

absl::Status gather_round_ring(Courier& courier, Stretch input, Stretches outputs) {
  const Crew& crew = courier.crew();
  for (int step = 0; step + 1 < crew.size(); ++step) {
    courier.send(crew.behind(-1), step == 0 ? input : outputs[crew.behind(step)]);
    courier.recv(crew.behind(1), outputs[crew.behind(step + 1)]);
    FUNCOL_RETURN_IF_ERROR(courier.deliver());
  }
  return courier.copy(input, outputs[crew.rank()]);
}

}  // namespace

bool suits_ring(const Crew& crew, Stretches pieces) {
  // Below this, the steps' latency outweighs their order.
  constexpr int64_t kShortestPiece = 32 << 10;
  return crew.size() > 2 && crew.hosts() == crew.size() &&
         std::ranges::max(pieces, {}, &Stretch::bytes).bytes >= kShortestPiece;
}

std::vector<std::vector<int>> carrying_turns(const Crew& crew) {
  std::vector<std::vector<int>> turns;
  std::vector<size_t> loads(crew.neighbours().size());
  for (int member = 0; member < crew.size(); ++member) {
    const int place = crew.place_of(crew.carrier(crew.own_host(), member));
    if (loads[place] == turns.size()) turns.emplace_back(loads.size(), kNobody);
    turns[loads[place]++][place] = member;
  }
  return turns;
}

absl::Status swap_pieces(Courier& courier, Stretches inputs, Stretches outputs,
                         bool between_neighbours) {
  const Crew& crew = courier.crew();
  const int self = crew.rank();
  // Starting from the next rank spreads the load over the receivers.
  for (int step = 1; step < crew.size(); ++step) {
    const int to = crew.behind(-step);
    const int from = crew.behind(step);
    if (!crew.is_neighbour(to)) courier.send(to, inputs[to]);
    if (!crew.is_neighbour(from)) courier.recv(from, outputs[from]);
  }
  FUNCOL_RETURN_IF_ERROR(courier.dispatch());
  if (between_neighbours && crew.has_neighbours()) {
    Transfer& local = courier.draft(Pattern::kAllToAll);
    for (const int peer : crew.neighbours()) {
      local.input.add_listed(peer == self ? View() : inputs[peer].view());
      local.output.add_listed(peer == self ? View() : outputs[peer].view());
    }
    FUNCOL_RETURN_IF_ERROR(courier.run_draft());
  }
  FUNCOL_RETURN_IF_ERROR(courier.copy(inputs[self], outputs[self]));
  return courier.deliver();
}

absl::Status gather_everywhere(Courier& courier, Stretch input, Stretches outputs) {
  const Crew& crew = courier.crew();
  const int self = crew.rank();
  if (suits_ring(crew, outputs)) return gather_round_ring(courier, input, outputs);
  for (int step = 1; step < crew.hosts(); ++step) {
    courier.send(crew.carrier((crew.own_host() + step) % crew.hosts(), self), input);
  }
  for (int member = 0; member < crew.size(); ++member) {
    if (member != self && crew.carrier(crew.own_host(), member) == self) {
      courier.recv(member, outputs[member]);
    }
  }
  FUNCOL_RETURN_IF_ERROR(courier.dispatch());
  FUNCOL_RETURN_IF_ERROR(courier.copy(input, outputs[self]));
  FUNCOL_RETURN_IF_ERROR(courier.deliver());
  if (!crew.has_neighbours()) return absl::OkStatus();

  for (const std::vector<int>& turn : carrying_turns(crew)) {
    Transfer& local = courier.draft(Pattern::kAllGather);
    for (const int member : turn) {
      local.output.add_listed(member == kNobody ? View() : outputs[member].view());
    }
    local.input.add(local.output.views()[crew.place_of(self)]);
    FUNCOL_RETURN_IF_ERROR(courier.run_draft());
  }
  return absl::OkStatus();
}

absl::Status gather_at(Courier& courier, int root, Stretch input, Stretches outputs) {
  std::vector<Stretch> inputs(courier.crew().size());
  inputs[root] = input;
  return swap_pieces(courier, inputs, outputs, courier.crew().is_neighbour(root));
}

// Down a binomial tree of hosts.
absl::Status spread(Courier& courier, int root, Stretch input, Stretch output) {
  const Crew& crew = courier.crew();
  const int hosts = crew.hosts();
  const int position = (crew.own_host() - crew.host_of(root) + hosts) % hosts;
  const auto agent_at = [&](int at) {
    return crew.carrier((crew.host_of(root) + at) % hosts, root);
  };
  const bool is_agent = agent_at(position) == crew.rank();
  const Stretch data = crew.rank() == root ? input : output;
  if (is_agent) {
    int reach = 1;
    while (reach <= position) reach *= 2;
    if (position > 0) {
      courier.recv(agent_at(position - reach / 2), output);
      FUNCOL_RETURN_IF_ERROR(courier.deliver());
    }
    for (; position + reach < hosts; reach *= 2) courier.send(agent_at(position + reach), data);
    FUNCOL_RETURN_IF_ERROR(courier.dispatch());
  }
  if (crew.has_neighbours()) {
    Transfer& local = courier.draft(Pattern::kBroadcast);
    local.root = crew.place_of(agent_at(position));
    if (is_agent) local.input.add(data.view());
    local.output.add(output.view());
    FUNCOL_RETURN_IF_ERROR(courier.run_draft());
  } else {
    FUNCOL_RETURN_IF_ERROR(courier.copy(data, output));
  }
  return courier.deliver();
}

}  // namespace funcol::detail::net
