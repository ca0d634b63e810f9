// Gets two ranks off one core while another core is free.
//
// The kernel may wake a rank on its peer's core. The two then yield to each other and never sleep,
// so the kernel leaves them there for tens of milliseconds, and each call takes ten times as long.
#pragma once

#include <sched.h>

#include <atomic>
#include <cstdint>
#include <utility>
#include <vector>

namespace funcol::detail::shm {

// Where and when a rank last spun in vain. Both atomics are relaxed: they are only hints.
struct LastSpin {
  std::atomic<int> core{0};
  // In monotonic_now's microseconds; 0 for never.
  std::atomic<int64_t> time{0};
};

// Any thread may call it.
class CoreSharing {
 public:
  CoreSharing(LastSpin& own, std::vector<const LastSpin*> peers)
      : own_(own), peers_(std::move(peers)) {}

  // For a thread that has spun in vain. If a peer keeps doing so on the same core, this moves the
  // thread to another of its NUMA node, and returns true. The thread's affinity stays as it was.
  bool note_spin();

 private:
  bool move_off(int core, const cpu_set_t& taken);

  LastSpin& own_;
  std::vector<const LastSpin*> peers_;
  // How many spins in a row have shared their core. Relaxed: it orders nothing.
  std::atomic<int> shared_spins_{0};
};

}  // namespace funcol::detail::shm
