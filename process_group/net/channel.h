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

}  // namespace funcol::detail::net
