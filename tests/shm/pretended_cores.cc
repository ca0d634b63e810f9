#include "pretended_cores.h"

#include <sched.h>

#include <algorithm>
#include <atomic>

#include "base/cgroup.h"
#include "runtime/group_handle.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

// Sequentially consistent. Each rank asks once.
std::atomic<Cores> pretended = Cores::kOneEach;
std::atomic<int> askers = 0;

int next_core() {
  const int asker = askers++ % CPU_SETSIZE;
  if (pretended == Cores::kOneForAll) return 0;
  return pretended == Cores::kOneEach ? asker : std::max(asker, 1);
}

}  // namespace

void on_pretended_cores(Cores cores, int size, RankBody body) {
  CAPTURE(cores, size);
  pretended = cores;
  askers = 0;
  std::atomic<int> oversubscribed = 0;
  on_ranks(size, [&](const ProcessGroup& world) {
    oversubscribed += detail::communicator_of(world).engine().oversubscribed() ? 1 : 0;
    body(world);
  });
  if (detail::cgroup_cpu_quota().value_or(size) < size) {
    WARN("the CPU quota crowds all ranks, so the other methods were not tested");
  } else {
    CHECK(oversubscribed == (cores == Cores::kOneEach ? 0 : cores == Cores::kOneForAll ? size : 2));
  }
}

}  // namespace funcol::test

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
int sched_getaffinity(pid_t /*process*/, size_t bytes, cpu_set_t* cores) noexcept {
  CPU_ZERO_S(bytes, cores);
  CPU_SET_S(funcol::test::next_core(), bytes, cores);
  return 0;
}
