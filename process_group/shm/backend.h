// Makes the Backend and the Channels of shared memory.
#pragma once

#include <functional>
#include <memory>

#include "shm/host.h"
#include "shm/rounds.h"
#include "transport/backend.h"

namespace funcol::detail::shm {

// All of the host's ranks have attached.
std::unique_ptr<Backend> make_backend(std::unique_ptr<Host> host);

// Whether a rank of a channel has left its group or died. The function may be kept after the world
// has gone.
using HasGone = std::function<bool(int rank)>;

std::unique_ptr<Channel> make_channel(Rounds rounds, HasGone has_gone);

}  // namespace funcol::detail::shm
