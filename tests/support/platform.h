// Where the library's suite runs: on the backend in FUNCOL_TEST_BACKEND, which for nccl means one
// GPU for each rank. Tests take their groups from on_ranks and their tensors from array.h, which
// follow this.
//
// Each test carries one tag: [ranks1] to [ranks5], the fewest GPUs that it needs, or [host].
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

#include "funcol/process_group/device.h"

namespace funcol::test {

std::string_view test_backend();
inline bool on_gpus() { return test_backend() == "nccl"; }

// What the backend and FUNCOL_RANKS_PER_HOST make of a world of threads.
int ranks_per_host();

// Whether there is a device for each rank.
bool has_room_for(int ranks);

// Where this thread's tensors belong: its rank's device, or else the host.
Device test_device();
void set_test_device(Device device);

// Catch2's `arguments`, with filters that leave out what cannot run here. kNotFound means that the
// whole run is to be skipped.
absl::StatusOr<std::vector<std::string>> select_tests(std::vector<std::string> arguments);

}  // namespace funcol::test
