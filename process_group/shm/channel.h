#pragma once

#include <memory>

#include "runtime/backend.h"
#include "shm/rounds.h"

namespace funcol::detail::shm {

std::unique_ptr<Channel> make_channel(Rounds rounds);

}  // namespace funcol::detail::shm
