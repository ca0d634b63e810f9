#include "support/clock.h"

#include <absl/time/clock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "base/deadline.h"

namespace funcol::test {
namespace {

namespace fs = std::filesystem;

// Running, or waiting for a core. False for a thread that has ended.
bool is_runnable(const fs::path& thread) {
  std::string stat;
  std::ifstream file(thread / "stat");
  std::getline(file, stat);
  // The state follows the thread's name, which may hold any character.
  const size_t name_end = stat.rfind(')');
  return name_end != std::string::npos && stat.substr(name_end).starts_with(") R");
}

// Infinite if the thread has ended, or if the kernel keeps no such count.
absl::Duration time_on_core(const fs::path& thread) {
  int64_t nanoseconds = 0;
  std::ifstream counts(thread / "schedstat");
  return counts >> nanoseconds ? absl::Nanoseconds(nanoseconds) : absl::InfiniteDuration();
}

// The threads of a process and of its descendants, any of which may end meanwhile.
void list_threads(const fs::path& process, std::vector<fs::path>& threads) {
  std::error_code ended;
  for (fs::directory_iterator thread(process / "task", ended); thread != fs::directory_iterator();
       thread.increment(ended)) {
    threads.push_back(thread->path());
    std::ifstream children(thread->path() / "children");
    for (std::string child; children >> child;) list_threads("/proc/" + child, threads);
  }
}

// Returns once each other thread has been seen asleep or, if it spins, has had a core for a while.
void wait_for_runnable_threads() {
  constexpr absl::Duration kTurn = absl::Microseconds(500);
  std::vector<fs::path> threads;
  list_threads("/proc/self", threads);
  std::map<fs::path, absl::Duration> turn_ends;
  for (const fs::path& thread : threads) {
    if (thread.filename() == std::to_string(gettid()) || !is_runnable(thread)) continue;
    turn_ends[thread] = time_on_core(thread) + kTurn;
  }
  // Some sandboxes report a time on the core that never grows.
  const detail::Deadline limit(absl::Seconds(1));
  for (const auto& [thread, turn_end] : turn_ends) {
    while (is_runnable(thread) && time_on_core(thread) < turn_end && !limit.passed()) {
      absl::SleepFor(kTurn);
    }
  }
}

}  // namespace

void let_threads_run_for(absl::Duration duration) {
  constexpr int kRounds = 4;
  for (int round = 0; round < kRounds; ++round) {
    absl::SleepFor(duration / kRounds);
    wait_for_runnable_threads();
  }
}

void fast_forward(absl::Duration duration) {
  // Threads sleep in real time, mostly for 10 ms or less. After a much longer step, ranks would
  // take each other for paused.
  constexpr absl::Duration kSleep = absl::Milliseconds(10);
  constexpr absl::Duration kStep = absl::Milliseconds(50);
  for (const detail::Deadline end(duration); !end.passed();) {
    detail::advance_clock(kStep);
    absl::SleepFor(kSleep);
    wait_for_runnable_threads();
  }
}

}  // namespace funcol::test
