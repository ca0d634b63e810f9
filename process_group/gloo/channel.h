#pragma once

#include <memory>

#include "gloo/courier.h"
#include "gloo/grapevine.h"
#include "runtime/backend.h"

namespace funcol::detail::net {

// A channel whose ranks are on several hosts. Each transfer runs on one of the workers.
// `collective` is false for a pair's messages, which the topic does not count.
std::unique_ptr<Channel> make_channel(std::unique_ptr<Courier> courier, Grapevine& grapevine,
                                      Grapevine::Topic& topic, bool collective, Doorbell& bell);

// A rank that has been kept waiting for `waited` asks the others about it this often.
absl::Duration asking_interval(absl::Duration waited);

}  // namespace funcol::detail::net
