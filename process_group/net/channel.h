#pragma once

#include <cstdint>
#include <memory>

#include "net/control_plane.h"
#include "net/data_plane.h"
#include "net/topology.h"
#include "transport/backend.h"

namespace funcol::detail::net {

// A channel whose ranks are on several hosts. `key` is the group's for its collectives, and another
// for a pair's messages. `local` has this host's ranks, and is null if there is only one.
std::unique_ptr<Channel> make_channel(DataPlane& data, NetControlPlane& control,
                                      NetControlPlane::GroupState& group, uint64_t key,
                                      Topology topology, std::unique_ptr<Channel> local);

// For a group that this rank leaves: closes the connections that peers dialed and no channel took.
void retire_connections(DataPlane& data, uint64_t group_key);

}  // namespace funcol::detail::net
