#pragma once

#include <cstdint>
#include <functional>

#include "simulator/communicator.h"

namespace funcol::real_nccl {

// Sets `communicator->remote`, which connects its kernels to the kernels of the ranks that give the
// same `key`. Returns a function that disconnects. Both calls need the machine's mutex.
std::function<void()> connect_remote_ranks(const simulator::CommunicatorPtr& communicator,
                                           uint64_t key);

}  // namespace funcol::real_nccl
