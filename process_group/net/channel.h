#pragma once

#include <memory>

#include "net/control_plane.h"
#include "net/courier.h"
#include "transport/backend.h"

namespace funcol::detail::net {

// A channel whose ranks are on several hosts. Each transfer runs on one of the workers.
// `collective` is false for a pair's messages.
std::unique_ptr<Channel> make_channel(std::unique_ptr<Courier> courier, NetControlPlane& control,
                                      NetControlPlane::GroupState& group, bool collective,
                                      Doorbell& bell);

}  // namespace funcol::detail::net
