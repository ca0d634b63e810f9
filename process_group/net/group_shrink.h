#pragma once

#include <map>
#include <optional>
#include <vector>

#include "base/deadline.h"
#include "net/control_plane.h"
#include "net/shrink_consensus.h"
#include "net/topology.h"

namespace funcol::detail::net {

// Runs a ShrinkConsensus for one group, on the control plane and on `local`, which is the
// shared-memory group of this host's members.
class GroupShrink final : private ShrinkConsensus::Environment {
 public:
  GroupShrink(NetControlPlane& control, NetControlPlane::GroupState& group,
              const Topology& topology, GroupControl& local)
      : control_(control), group_(group), topology_(topology), local_(local) {}

  // As in GroupControl.
  void exclude(int rank) { consensus().exclude(rank); }
  std::optional<ShrinkOutcome> poll(const Deadline& deadline);

 private:
  // Made on first use, since few groups ever shrink.
  ShrinkConsensus& consensus();

  bool note_called() override { return control_.note_shrinking(group_); }
  ShrinkConsensus::Standing standing(int rank) override;
  std::optional<std::map<int, Ballot>> changed_ballots() override;
  void cast(int rank, const Ballot& ballot) override;
  void exclude_on_host(int rank) override { local_.exclude(topology_.local_rank(rank)); }
  std::optional<std::vector<int>> survivors_on_host() override;
  void announce_parting(const std::vector<int>& ranks) override;
  bool partings_are_known() override { return control_.partings_are_known(); }

  NetControlPlane& control_;
  NetControlPlane::GroupState& group_;
  const Topology& topology_;
  GroupControl& local_;
  Deadline deadline_{absl::InfiniteDuration()};
  std::optional<absl::Duration> called_at_;
  // A member is probed again unless it has been since then.
  absl::Duration probed_since_;
  std::optional<ShrinkConsensus> consensus_;
};

}  // namespace funcol::detail::net
