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

// The length for a test of scale. ThreadSanitizer and qemu make such a test ten times slower, and
// find the same faults in a shorter one; every other build runs the full length.
constexpr int at_scale(int length) {
#if defined(__SANITIZE_THREAD__) || defined(FUNCOL_TEST_EMULATED)
  return length / 8;
#else
  return length;
#endif
}

// Whether there is a device for each rank.
bool has_room_for(int ranks);

// Where this thread's tensors belong: its rank's device, or else the host.
Device test_device();
void set_test_device(Device device);

// Ends the program with the status that ctest shows as skipped. For a test case that needs
// something of the machine, and that funcol_add_skippable_test therefore runs apart from the
// others.
[[noreturn]] void skip(std::string_view reason);
void skip_without_ipv6_loopback();

// A loopback port that refuses connections until a server listens on it. While this process lives,
// the kernel gives it to no other test.
int reserve_port();

// Catch2's `arguments`, with filters that leave out what cannot run here. kNotFound means that the
// whole run is to be skipped.
absl::StatusOr<std::vector<std::string>> select_tests(std::vector<std::string> arguments);

}  // namespace funcol::test
