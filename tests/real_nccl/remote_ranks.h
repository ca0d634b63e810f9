#pragma once

#include <cstdint>
#include <functional>

#include "simulator/communicator.h"

namespace funcol::real_nccl {

// Sets `communicator->remote`, through which its kernels meet those of the ranks that give the same
// `key`. Returns the function that ends this. Both need the machine's mutex.
std::function<void()> connect_remote_ranks(const simulator::CommunicatorPtr& communicator,
                                           uint64_t key);

}  // namespace funcol::real_nccl
