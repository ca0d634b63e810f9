#pragma once

#include <csignal>
#include <utility>
#include <vector>

namespace funcol::tools {

// Whether the signal asks the job to end. The only other signals that are passed on are SIGUSR1 and
// SIGUSR2.
constexpr bool is_stop_signal(int signal) {
  return signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT;
}

// While this object lives, signals go to the supervisor as Orders and SIGPIPE is ignored. A signal
// that was being ignored, as under nohup, stays so. Only one object may exist at a time.
class SignalForwarding {
 public:
  explicit SignalForwarding(int socket);
  SignalForwarding(const SignalForwarding&) = delete;
  SignalForwarding& operator=(const SignalForwarding&) = delete;
  ~SignalForwarding();

  // The first stop signal so far, or 0.
  int stop_signal() const;

 private:
  std::vector<std::pair<int, struct sigaction>> replaced_;
};

}  // namespace funcol::tools
