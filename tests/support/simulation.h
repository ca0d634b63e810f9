// What a test does around a world on the simulator. On real GPUs the last two do nothing.
#pragma once

#include "simulator/control.h"

namespace funcol::test {

// The simulator, or the harness for the real NCCL. It fails the test if there is neither.
Simulator& simulator();

// Until the next reset, unmatched NCCL calls hang as on hardware, instead of being violations.
void tolerate_stranded_calls();

// Requires that the communicators of the first `devices` go, and resets the simulator.
void reset_simulator(int devices);

}  // namespace funcol::test
