#pragma once

#include <memory>

#include "shm/host.h"
#include "transport/backend.h"

namespace funcol::detail::shm {

// All of the host's ranks have attached.
std::unique_ptr<Backend> make_backend(std::unique_ptr<Host> host);

}  // namespace funcol::detail::shm
