#include "diagnostics/stop_signals.h"

#include <absl/time/clock.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <mutex>

#include "base/deadline.h"

namespace funcol::detail {
namespace {

constexpr std::array kStopSignals = {SIGTERM, SIGINT, SIGHUP};
constexpr int64_t kLongestDelayMs = 2000;
// Leaves the other ranks time to save their records before this rank's death fails their calls.
// Open MPI also sends SIGKILL to all ranks as soon as one has died.
constexpr int64_t kShortestDelayMs = 300;

// What the handler reads. All are seq_cst, and `signalled_at_ms` is set before `pending_signal`.
struct DelayState {
  std::atomic<pid_t> process{0};
  // Written under the mutex of HandlerInstallation.
  std::atomic<int> delays{0};
  std::atomic<int64_t> signalled_at_ms{0};
  std::atomic<int> pending_signal{0};
  // The handler returns while this is above 0. Whoever lowers it sends the signal again.
  std::atomic<int> resumers{0};
  // By signal: the handler was removed here, perhaps just as the kernel called it.
  std::array<std::atomic<bool>, NSIG> removed{};
};
constinit DelayState delay_state;

struct HandlerInstallation {
  std::mutex mutex;
};

void delay_stop_signal(int signal, siginfo_t* info, void* context);

// The functions from here to the handler are safe in a signal handler.
struct sigaction action_of(int signal) {
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  return action;
}

bool is_delayed(int signal) { return action_of(signal).sa_sigaction == delay_stop_signal; }

void restore_default_action(int signal) {
  struct sigaction action{};
  action.sa_handler = SIG_DFL;
  sigaction(signal, &action, nullptr);
}

void die_by(int signal) {
  restore_default_action(signal);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  raise(signal);
}

// Returns false if the thread is to run on for now.
bool hold_thread(int signal) {
  if (delay_state.delays.load() == 0 && delay_state.pending_signal.load() == 0) return true;
  if (int64_t none = 0;
      delay_state.signalled_at_ms.compare_exchange_strong(none, monotonic_milliseconds())) {
    delay_state.pending_signal.store(signal);
  }
  while (monotonic_milliseconds() - delay_state.signalled_at_ms.load() <
         (delay_state.delays.load() > 0 ? kLongestDelayMs : kShortestDelayMs)) {
    if (delay_state.resumers.load() > 0) return false;
    poll(nullptr, 0, 1);
  }
  return true;
}

void delay_stop_signal(int signal, siginfo_t* /*info*/, void* /*context*/) {
  const int saved_errno = errno;
  // A later handler of the program's may call this one, and then decides itself whether to end.
  // A child can get a signal before its fork handlers have run.
  const bool is_default = is_delayed(signal) || delay_state.removed[signal].load();
  if (is_default && (getpid() != delay_state.process.load() || hold_thread(signal))) die_by(signal);
  errno = saved_errno;
}

void remove_stop_handlers() {
  for (const int signal : kStopSignals) {
    if (!is_delayed(signal)) continue;
    delay_state.removed[signal].store(true);
    restore_default_action(signal);
  }
}

void forget_delays_in_child() {
  remove_stop_handlers();
  delay_state.delays.store(0);
  delay_state.resumers.store(0);
  delay_state.pending_signal.store(0);
  delay_state.signalled_at_ms.store(0);
}

void install_stop_handlers() {
  struct sigaction action{};
  action.sa_sigaction = delay_stop_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  for (const int signal : kStopSignals) sigaddset(&action.sa_mask, signal);
  for (const int signal : kStopSignals) {
    if (action_of(signal).sa_handler != SIG_DFL) continue;
    sigaction(signal, &action, nullptr);
    delay_state.removed[signal].store(false);
  }
}

}  // namespace

StopSignalDelay::StopSignalDelay() {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, forget_delays_in_child);
  const std::lock_guard lock(process_local<HandlerInstallation>().mutex);
  delay_state.process.store(getpid());
  ++delay_state.delays;
  // The default action does not end the first process of a container.
  if (getpid() != 1) install_stop_handlers();
}

StopSignalDelay::~StopSignalDelay() {
  if (fork_guard_.inherited()) return;
  const std::lock_guard lock(process_local<HandlerInstallation>().mutex);
  // Launchers often send a signal twice, and the second must not cut the delay short.
  if (--delay_state.delays == 0 && !stop_signal_is_pending()) remove_stop_handlers();
}

bool stop_signal_is_pending() { return delay_state.pending_signal.load() != 0; }

void resume_held_thread_until(absl::FunctionRef<bool()> done) {
  if (!stop_signal_is_pending()) return;
  ++delay_state.resumers;
  for (const Deadline limit(absl::Milliseconds(100)); !done() && !limit.passed();) {
    absl::SleepFor(absl::Microseconds(50));
  }
  --delay_state.resumers;
  kill(getpid(), delay_state.pending_signal.load());
}

}  // namespace funcol::detail
