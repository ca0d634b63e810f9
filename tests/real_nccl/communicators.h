// What the harness knows of the real library's communicators, all from public calls.
#pragma once

#include <nccl.h>

#include "real_library.h"
#include "simulator/communicator.h"

// The real library's function of that name.
#define FUNCOL_REAL(name)                                                             \
  [] {                                                                                \
    static const auto cached = reinterpret_cast<decltype(&::name)>(find_real(#name)); \
    return cached;                                                                    \
  }()

namespace funcol::real_nccl {

// The state of the communicator's simulated kernels. Needs the machine's mutex, and refuses a
// handle that is not in use.
simulator::CommunicatorPtr communicator_of(ncclComm_t handle);

// Call after an error, since NCCL then drops the calls of this thread's group.
void forget_unlaunched_calls();

}  // namespace funcol::real_nccl
