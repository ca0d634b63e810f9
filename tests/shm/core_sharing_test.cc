#include "shm/core_sharing.h"

#include <pthread.h>

#include "base/deadline.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

using detail::shm::CoreSharing;
using detail::shm::LastSpin;

cpu_set_t own_affinity() {
  cpu_set_t cores{};
  REQUIRE(pthread_getaffinity_np(pthread_self(), sizeof cores, &cores) == 0);
  return cores;
}

// Whether this thread is moved, beside a peer that spins `age` earlier wherever the thread is.
bool is_moved_beside_peer(absl::Duration age) {
  LastSpin own;
  LastSpin peer;
  CoreSharing sharing(own, {&peer});
  for (int spin = 0; spin < 1000; ++spin) {
    peer.core = sched_getcpu();
    peer.time = absl::ToInt64Microseconds(detail::monotonic_now() - age);
    if (sharing.note_spin()) return true;
  }
  return false;
}

TEST_CASE("A rank leaves a core that a peer spins on, and keeps its affinity") {
  const cpu_set_t before = own_affinity();
  CHECK_FALSE(is_moved_beside_peer(absl::Seconds(1)));
  CHECK(is_moved_beside_peer(absl::ZeroDuration()) == (CPU_COUNT(&before) > 1));
  const cpu_set_t after = own_affinity();
  CHECK(CPU_EQUAL(&before, &after));
}

TEST_CASE("A rank that is bound to one core stays there") {
  const cpu_set_t before = own_affinity();
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  REQUIRE(pthread_setaffinity_np(pthread_self(), sizeof one, &one) == 0);
  CHECK_FALSE(is_moved_beside_peer(absl::ZeroDuration()));
  REQUIRE(pthread_setaffinity_np(pthread_self(), sizeof before, &before) == 0);
}

}  // namespace
}  // namespace funcol::test
