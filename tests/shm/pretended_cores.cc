#include "pretended_cores.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <string>

#include "runtime/group_handle.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

// Sequentially consistent. Each rank asks once.
std::atomic<Cores> pretended = Cores::kOneEach;
std::atomic<int> askers = 0;
std::atomic<int> quota_askers = 0;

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
  quota_askers = 0;
  std::atomic<int> oversubscribed = 0;
  on_ranks(size, [&](const ProcessGroup& world) {
    oversubscribed += detail::communicator_of(world).engine().oversubscribed() ? 1 : 0;
    body(world);
  });
  CHECK(quota_askers == size);
  CHECK(oversubscribed == (cores == Cores::kOneEach ? 0 : cores == Cores::kOneForAll ? size : 2));
}

// The linker puts this in the place of cgroup_cpu_quota, since a container's quota would make all
// ranks oversubscribed.
std::optional<double> no_cpu_quota(const std::string& root) asm("__wrap_" CPU_QUOTA_SYMBOL);
std::optional<double> no_cpu_quota(const std::string& /*root*/) {
  ++quota_askers;
  return std::nullopt;
}

}  // namespace funcol::test

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
int sched_getaffinity(pid_t /*process*/, size_t bytes, cpu_set_t* cores) noexcept {
  CPU_ZERO_S(bytes, cores);
  CPU_SET_S(funcol::test::next_core(), bytes, cores);
  return 0;
}
