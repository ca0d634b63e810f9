#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/statusor.h>

#include <csignal>
#include <thread>

namespace funcol::detail {

// Blocks the program's signals on the current thread for a scope.
class SignalsBlocked {
 public:
  SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t previous_;
};

// For a scope, the current thread's writes to a closed socket raise no SIGPIPE.
class BrokenPipeIgnored {
 public:
  BrokenPipeIgnored();
  BrokenPipeIgnored(const BrokenPipeIgnored&) = delete;
  BrokenPipeIgnored& operator=(const BrokenPipeIgnored&) = delete;
  ~BrokenPipeIgnored();

 private:
  SignalsBlocked blocked_;
  bool was_pending_;
};

// Starts a thread that takes none of the program's signals. `name` has at most 15 characters.
absl::StatusOr<std::thread> start_background_thread(const char* name,
                                                    absl::AnyInvocable<void()> body);

}  // namespace funcol::detail
