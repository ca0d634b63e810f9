#pragma once

#include <absl/time/time.h>

#include <optional>
#include <vector>

#include "base/deadline.h"
#include "net/control_plane.h"
#include "net/pause_watch.h"
#include "net/topology.h"

namespace funcol::detail::net {

// How the ranks of a group that spans hosts agree on its survivors. Each rank tells all that it has
// called, and once it has heard from or given up on everyone, proposes whom to drop. A rank adds
// what others propose, and decides when all that remain propose the same. A rank that has decided
// never proposes again, so no rank that it keeps can decide otherwise.
class ShrinkConsensus {
 public:
  ShrinkConsensus(NetControlPlane& control, NetControlPlane::GroupState& group,
                  const Topology& topology);

  void drop(int rank) { own_.dropped[rank / 8] |= static_cast<char>(1 << rank % 8); }
  // As GroupControl::survivors.
  std::optional<std::vector<int>> poll(const Deadline& deadline);

 private:
  static constexpr absl::Duration kPause = absl::Seconds(1);

  bool is_dropped(int rank) const { return (own_.dropped[rank / 8] >> rank % 8 & 1) != 0; }
  void count(const Deadline& deadline);

  NetControlPlane& control_;
  NetControlPlane::GroupState& group_;
  const Topology& topology_;
  Ballot own_;
  std::optional<Ballot> cast_;
  absl::Duration cast_at_;
  PauseWatch pauses_{kPause};
};

}  // namespace funcol::detail::net
