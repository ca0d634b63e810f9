#include "shm/core_sharing.h"

#include <absl/time/time.h>
#include <pthread.h>
#include <unistd.h>

#include "base/deadline.h"
#include "base/status.h"

namespace funcol::detail::shm {
namespace {

// A peer's last spin says where it runs only for this long.
constexpr int64_t kCurrentMicroseconds = 2000;
constexpr int kSharedSpinsToMove = 3;

bool is_on_node(int core, unsigned node) {
  return access(text("/sys/devices/system/cpu/cpu", core, "/node", node).c_str(), F_OK) == 0;
}

bool set_affinity(const cpu_set_t& cores) {
  return pthread_setaffinity_np(pthread_self(), sizeof cores, &cores) == 0;
}

}  // namespace

bool CoreSharing::note_spin() {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const int core = sched_getcpu();
  if (core < 0 || core >= CPU_SETSIZE) return false;
  const int64_t now = absl::ToInt64Microseconds(monotonic_now());
  own_.core.store(core, kRelaxed);
  own_.time.store(now, kRelaxed);
  cpu_set_t taken{};
  for (const LastSpin* peer : peers_) {
    if (now - peer->time.load(kRelaxed) < kCurrentMicroseconds)
      CPU_SET(peer->core.load(kRelaxed), &taken);
  }
  const int shared = CPU_ISSET(core, &taken) ? shared_spins_.load(kRelaxed) + 1 : 0;
  shared_spins_.store(shared % kSharedSpinsToMove, kRelaxed);
  return shared == kSharedSpinsToMove && move_off(core, taken);
}

bool CoreSharing::move_off(int core, const cpu_set_t& taken) {
  cpu_set_t allowed{};
  unsigned node = 0;
  if (pthread_getaffinity_np(pthread_self(), sizeof allowed, &allowed) != 0 ||
      getcpu(nullptr, &node) != 0) {
    return false;
  }
  // A kernel without NUMA lists no nodes.
  const bool has_nodes = is_on_node(core, node);
  cpu_set_t free{};
  for (int other = 0; other < CPU_SETSIZE; ++other) {
    if (CPU_ISSET(other, &allowed) && !CPU_ISSET(other, &taken) &&
        (!has_nodes || is_on_node(other, node))) {
      CPU_SET(other, &free);
    }
  }
  if (CPU_COUNT(&free) == 0) return false;
  // First, since the peer gets this core at once, and must not follow.
  own_.time.store(0, std::memory_order_relaxed);
  return set_affinity(free) && set_affinity(allowed);
}

}  // namespace funcol::detail::shm
