#include "support/simulation.h"

#include <absl/cleanup/cleanup.h>

#include "support/checks.h"

namespace funcol::test {

Simulator& simulator() {
  Simulator* found = Simulator::find();
  expect(found != nullptr, "FUNCOL_CUDA_LIBRARY to name the simulator");
  return *found;
}

void tolerate_stranded_calls() {
  Simulator* simulator = Simulator::find();
  if (simulator == nullptr) return;
  SimulatorModes modes = simulator->modes();
  modes.hang_like_hardware = true;
  simulator->set_modes(modes);
}

void reset_simulator(int devices) {
  Simulator* simulator = Simulator::find();
  if (simulator == nullptr) return;
  const absl::Cleanup reset = [simulator] { simulator->reset(); };
  for (int device = 0; device < devices; ++device) {
    wait_until([&] { return simulator->counters(device).live_communicators == 0; });
  }
}

}  // namespace funcol::test
