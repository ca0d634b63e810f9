#pragma once

#include <absl/status/statusor.h>

#include <csignal>
#include <thread>

#include "funcol/process_group/detail/unique_function.h"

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

// Starts a thread that takes none of the program's signals. `name` has at most 15 characters.
absl::StatusOr<std::thread> start_background_thread(const char* name, UniqueFunction<void()> body);

}  // namespace funcol::detail
