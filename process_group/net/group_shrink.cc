#include "net/group_shrink.h"

#include <algorithm>
#include <utility>

namespace funcol::detail::net {

std::optional<ShrinkOutcome> GroupShrink::poll(const Deadline& deadline) {
  deadline_ = deadline;
  const absl::Duration now = monotonic_now();
  if (!called_at_) called_at_ = now;
  // A probe only finds a departure or a loss sooner, so a long wait can do with few.
  probed_since_ =
      now - std::clamp((now - *called_at_) / 4, absl::Milliseconds(100), absl::Seconds(1));
  return consensus().poll(now, deadline.passed());
}

ShrinkConsensus& GroupShrink::consensus() {
  if (consensus_) return *consensus_;
  ShrinkConsensus::Environment& environment = *this;
  return consensus_.emplace(topology_.rank(), topology_.host_of_each(),
                            control_.links().heartbeat_limit(), environment);
}

ShrinkConsensus::Standing GroupShrink::standing(int rank) {
  const int world_rank = topology_.world_rank(rank);
  ShrinkConsensus::Standing standing = control_.standing(group_, world_rank);
  if (standing.presence == Presence::kPresent) {
    control_.probe_channel(group_, group_.key(), world_rank, probed_since_);
  }
  return standing;
}

std::optional<std::map<int, Ballot>> GroupShrink::changed_ballots() {
  std::optional<std::map<int, Ballot>> by_world_rank = control_.changed_ballots(group_);
  if (!by_world_rank) return std::nullopt;
  std::map<int, Ballot> ballots;
  for (int rank = 0; rank < topology_.size(); ++rank) {
    const auto found = by_world_rank->find(topology_.world_rank(rank));
    if (found == by_world_rank->end() || !found->second.fits(topology_.size())) continue;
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
