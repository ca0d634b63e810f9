// What a test does around a world on the simulator. On real GPUs both do nothing.
#pragma once

namespace funcol::test {

// Until the next reset, unmatched NCCL calls hang as on hardware, instead of being violations.
void tolerate_stranded_calls();

// Requires that the communicators of the first `devices` go, and resets the simulator.
void reset_simulator(int devices);

}  // namespace funcol::test
