#include "net/shrink_consensus.h"

#include <algorithm>
#include <map>

namespace funcol::detail::net {

using Stage = Ballot::Stage;

ShrinkConsensus::ShrinkConsensus(NetControlPlane& control, NetControlPlane::GroupState& group,
                                 const Topology& topology)
    : control_(control),
      group_(group),
      topology_(topology),
      own_{Stage::kCalled, std::string((topology.size() + 7) / 8, '\0')} {}

std::optional<std::vector<int>> ShrinkConsensus::poll(const Deadline& deadline) {
  count(deadline);
  // Dropped ranks are told too, for when they call.
  if (!cast_ || (own_.stage != Stage::kCalled && own_ != *cast_)) {
    for (int rank = 0; rank < topology_.size(); ++rank) {
      if (rank != topology_.rank()) control_.cast(group_, topology_.world_rank(rank), own_);
    }
    cast_ = own_;
    cast_at_ = monotonic_now();
  }
  if (is_dropped(topology_.rank())) return std::vector<int>();
  if (own_.stage != Stage::kDecided) return std::nullopt;
  std::vector<int> survivors;
  for (int rank = 0; rank < topology_.size(); ++rank) {
    if (!is_dropped(rank)) survivors.push_back(rank);
  }
  return survivors;
}

void ShrinkConsensus::count(const Deadline& deadline) {
  constexpr absl::Duration kProbeInterval = absl::Milliseconds(100);
  // Checked before the ballots, since a rank may decide and go between the two.
  std::vector<int> gone;
  for (int rank = 0; rank < topology_.size(); ++rank) {
    if (rank == topology_.rank() || is_dropped(rank)) continue;
    const int world_rank = topology_.world_rank(rank);
    control_.probe_channel(group_, group_.key(), world_rank, monotonic_now() - kProbeInterval);
    if (control_.presence(group_, world_rank) != Presence::kPresent) gone.push_back(rank);
  }
  const std::map<int, Ballot> ballots = control_.ballots(group_);
  // Checked after the ballots, which a pause before them leaves stale: the others may since have
  // dropped this rank.
  const bool caught_up = !pauses_.just_resumed();
  const bool late = caught_up && deadline.passed();
  const auto ballot_of = [&](int rank) -> const Ballot* {
    const auto found = ballots.find(topology_.world_rank(rank));
    const bool valid =
        found != ballots.end() && found->second.dropped.size() == own_.dropped.size();
    return valid ? &found->second : nullptr;
  };

  // Decisions are read first, so that another rank's proposal cannot hide a decision.
  for (int rank = 0; rank < topology_.size(); ++rank) {
    const Ballot* ballot = ballot_of(rank);
    if (ballot != nullptr && ballot->stage == Stage::kDecided && !is_dropped(rank)) {
      own_ = *ballot;
      return;
    }
  }
  for (int rank = 0; rank < topology_.size(); ++rank) {
    const Ballot* ballot = ballot_of(rank);
    if (ballot == nullptr || is_dropped(rank)) continue;
    for (size_t byte = 0; byte < own_.dropped.size(); ++byte) {
      own_.dropped[byte] = static_cast<char>(own_.dropped[byte] | ballot->dropped[byte]);
    }
  }
  for (const int rank : gone) drop(rank);

  // A rank that has called and is then paused would hold up the rest for ever. Such a rank is
  // dropped only after a pause that it cannot fail to notice.
  const bool overdue =
      cast_ == own_ && own_.stage == Stage::kProposed && late &&
      monotonic_now() - cast_at_ > std::max(control_.links().heartbeat_limit(), 2 * kPause);
  const Ballot proposal{Stage::kProposed, own_.dropped};
  bool all_called = true;
  bool unanimous = caught_up && cast_ == proposal;
  for (int rank = 0; rank < topology_.size(); ++rank) {
    if (rank == topology_.rank() || is_dropped(rank)) continue;
    const Ballot* ballot = ballot_of(rank);
    if (ballot != nullptr && *ballot == proposal) continue;
    unanimous = false;
    if (ballot == nullptr ? late : overdue) {
      drop(rank);
    } else if (ballot == nullptr) {
      all_called = false;
    }
  }
  if (all_called) own_.stage = unanimous ? Stage::kDecided : Stage::kProposed;
}

}  // namespace funcol::detail::net
