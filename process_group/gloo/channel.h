#pragma once

#include <memory>

#include "gloo/courier.h"
#include "gloo/grapevine.h"
#include "transport/backend.h"

namespace funcol::detail::net {

// A channel whose ranks are on several hosts. Each transfer runs on one of the workers.
// `collective` is false for a pair's messages.
std::unique_ptr<Channel> make_channel(std::unique_ptr<Courier> courier, Grapevine& grapevine,
                                      Grapevine::Topic& topic, bool collective, Doorbell& bell);

}  // namespace funcol::detail::net
