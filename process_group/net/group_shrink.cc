#include "net/group_shrink.h"

#include <utility>

namespace funcol::detail::net {

std::optional<ShrinkOutcome> GroupShrink::poll(const Deadline& deadline) {
  deadline_ = deadline;
  return consensus().poll(monotonic_now(), deadline.passed());
}

ShrinkConsensus& GroupShrink::consensus() {
  if (consensus_) return *consensus_;
  std::vector<int> hosts(topology_.size());
  for (int rank = 0; rank < topology_.size(); ++rank) hosts[rank] = topology_.host_of(rank);
  ShrinkConsensus::Environment& environment = *this;
  return consensus_.emplace(topology_.rank(), std::move(hosts), control_.links().heartbeat_limit(),
                            environment);
}

ShrinkConsensus::Standing GroupShrink::standing(int rank) {
  constexpr absl::Duration kProbeInterval = absl::Milliseconds(100);
  const int world_rank = topology_.world_rank(rank);
  const ShrinkConsensus::Standing standing{control_.presence(group_, world_rank),
                                           control_.abstains(group_, world_rank)};
  if (standing.presence == Presence::kPresent) {
    control_.probe_channel(group_, group_.key(), world_rank, monotonic_now() - kProbeInterval);
  }
  return standing;
}

std::map<int, Ballot> GroupShrink::ballots() {
  std::map<int, Ballot> by_world_rank = control_.ballots(group_);
  std::map<int, Ballot> ballots;
  for (int rank = 0; rank < topology_.size(); ++rank) {
    const auto found = by_world_rank.find(topology_.world_rank(rank));
    if (found == by_world_rank.end() || !found->second.fits(topology_.size())) continue;
    ballots.emplace(rank, std::move(found->second));
  }
  return ballots;
}

void GroupShrink::cast(int rank, const Ballot& ballot) {
  control_.cast(group_, topology_.world_rank(rank), ballot, ballot.rules_out(rank));
}

std::optional<std::vector<int>> GroupShrink::survivors_on_host() {
  std::optional<ShrinkOutcome> outcome = local_.survivors(deadline_);
  if (!outcome) return std::nullopt;
  for (int& rank : outcome->survivors) rank = topology_.local_ranks()[rank];
  return std::move(outcome->survivors);
}

void GroupShrink::announce_parting(const std::vector<int>& ranks) {
  std::vector<int> world_ranks;
  world_ranks.reserve(ranks.size());
  for (const int rank : ranks) world_ranks.push_back(topology_.world_rank(rank));
  control_.announce_parting(world_ranks);
}

}  // namespace funcol::detail::net
