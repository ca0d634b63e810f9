// How ranks on one host learn of a death.
#include "shm/liveness.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <new>
#include <thread>

#include "support/catch.h"

namespace funcol::test {
namespace {

using detail::Presence;
using detail::shm::LivenessLock;
using detail::shm::LivenessThread;

void die_holding(LivenessLock& lock) {
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    LivenessThread lifeline;
    _exit(lifeline.start(lock).ok() ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  REQUIRE(status == 0);
}

// How many of two threads that look at the same moment find the rank dead.
int count_witnesses(LivenessLock& lock) {
  std::atomic<int> ready = 0;
  std::atomic<int> witnesses = 0;
  const auto look = [&] {
    ++ready;
    while (ready < 2) std::this_thread::yield();
    if (lock.presence() == Presence::kDied) ++witnesses;
  };
  std::thread other(look);
  look();
  other.join();
  return witnesses;
}

TEST_CASE("one rank's look at a dead rank does not hide the death from another") {
  void* page = mmap(nullptr, sizeof(LivenessLock), PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  REQUIRE(page != MAP_FAILED);
  for (int attempt = 0; attempt < 1000; ++attempt) {
    LivenessLock& lock = *new (page) LivenessLock;
    die_holding(lock);
    REQUIRE(count_witnesses(lock) == 2);
  }
  munmap(page, sizeof(LivenessLock));
}

}  // namespace
}  // namespace funcol::test
