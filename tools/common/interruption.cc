#include "common/interruption.h"

#include <atomic>
#include <csignal>
#include <cstdint>

#include "base/deadline.h"

namespace funcol::tools {
namespace {

using detail::monotonic_milliseconds;

// One request often arrives several times: `timeout` signals both its command and the command's
// process group, and a launcher passes each on.
constexpr int64_t kEchoMilliseconds = 1000;
constexpr int64_t kPatienceMilliseconds = 3000;

std::atomic<int> noted_signal = 0;
// 0 until a signal comes. Both atomics are seq_cst, and `noted_at` is set first, so whoever sees
// the signal sees its time.
std::atomic<int64_t> noted_at = 0;

void note(int signal) {
  const int64_t now = monotonic_milliseconds();
  if (int64_t first = 0; noted_at.compare_exchange_strong(first, now)) {
    noted_signal = signal;
  } else if (now - first > kEchoMilliseconds) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

}  // namespace

void catch_interruptions() {
  struct sigaction action = {};
  action.sa_handler = note;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

void ignore_repeats_of(int signal) {
  noted_at = monotonic_milliseconds();
  std::signal(signal, note);  // Restarts an interrupted write, unlike catch_interruptions.
}

int interruption() { return noted_signal; }

bool interruption_overdue() {
  return interruption() != 0 && monotonic_milliseconds() - noted_at > kPatienceMilliseconds;
}

}  // namespace funcol::tools
