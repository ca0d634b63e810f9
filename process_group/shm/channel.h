#pragma once

#include <functional>
#include <memory>

#include "shm/rounds.h"
#include "transport/backend.h"

namespace funcol::detail::shm {

// Whether a rank of a channel has left its group or died. The function may be kept after the world
// has gone.
using HasGone = std::function<bool(int rank)>;

std::unique_ptr<Channel> make_channel(Rounds rounds, HasGone has_gone);

}  // namespace funcol::detail::shm
