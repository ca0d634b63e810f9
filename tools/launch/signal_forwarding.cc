#include "launch/signal_forwarding.h"

#include <atomic>
#include <cerrno>

#include "common/interruption.h"
#include "launch/messages.h"

namespace funcol::tools {
namespace {

// Each atomic stands alone and publishes no other memory, so relaxed order is enough. The socket is
// set before the system call that installs the handler.
std::atomic<int> supervisor_socket = -1;
std::atomic<int> first_stop_signal = 0;

// Sends from the handler itself, so that signals get through while the output is blocked.
void forward(int signal, siginfo_t* info, void* /*context*/) {
  const int saved_errno = errno;
  if (int none = 0; is_stop_signal(signal)) {
    first_stop_signal.compare_exchange_strong(none, signal, std::memory_order_relaxed);
  }
  // The kernel's SIGHUP may have reached only the session's leader.
  const bool from_terminal = info->si_code == SI_KERNEL && signal != SIGHUP;
  send_message(supervisor_socket.load(std::memory_order_relaxed),
               Order{.signal = signal, .from_terminal = from_terminal}, MSG_DONTWAIT);
  errno = saved_errno;
}

}  // namespace

SignalForwarding::SignalForwarding(int socket) {
  supervisor_socket.store(socket, std::memory_order_relaxed);
  first_stop_signal.store(0, std::memory_order_relaxed);

  struct sigaction forwarding = {};
  forwarding.sa_sigaction = forward;
  forwarding.sa_flags = SA_SIGINFO;
  struct sigaction ignoring = {};
  ignoring.sa_handler = SIG_IGN;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGPIPE}) {
    struct sigaction previous = {};
    sigaction(signal, nullptr, &previous);
    if (previous.sa_handler == SIG_IGN) continue;
    replaced_.emplace_back(signal, previous);
    sigaction(signal, signal == SIGPIPE ? &ignoring : &forwarding, nullptr);
  }
}

SignalForwarding::~SignalForwarding() {
  for (const auto& [signal, action] : replaced_) {
    if (signal == stop_signal() && action.sa_handler == SIG_DFL) {
      ignore_repeats_of(signal);
    } else {
      sigaction(signal, &action, nullptr);
    }
  }
}

int SignalForwarding::stop_signal() const {
  return first_stop_signal.load(std::memory_order_relaxed);
}

}  // namespace funcol::tools
