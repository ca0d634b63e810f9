#include "base/thread.h"

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <utility>

#include "base/status.h"

namespace funcol::detail {

absl::StatusOr<std::thread> start_background_thread(const char* name,
                                                    absl::AnyInvocable<void()> body) {
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  // A fault in this thread should still reach the program's crash handler.
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  absl::StatusOr<std::thread> thread;
  try {
    thread = std::thread([name, body = std::move(body)]() mutable {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    thread = absl::ResourceExhaustedError(text("cannot start thread ", name, ": ", error.what()));
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return thread;
}

}  // namespace funcol::detail
