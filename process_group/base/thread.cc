#include "base/thread.h"

#include <pthread.h>

#include <system_error>
#include <utility>

#include "base/file_descriptor.h"
#include "base/status.h"

namespace funcol::detail {

SignalsBlocked::SignalsBlocked() {
  sigset_t blocked;
  sigfillset(&blocked);
  // A fault in this thread should still reach the program's crash handler.
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

absl::StatusOr<std::thread> start_background_thread(const char* name, UniqueFunction<void()> body) {
  // A new thread's first malloc may open a file.
  reserve_standard_streams();
  const SignalsBlocked inherited_by_thread;
  try {
    return std::thread([name, body = std::move(body)]() mutable {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(text("cannot start thread ", name, ": ", error.what()));
  }
}

}  // namespace funcol::detail
