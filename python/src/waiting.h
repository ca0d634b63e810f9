// Waits that Ctrl-C ends and that hold no GIL, and errors as PyTorch's users expect them.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/time/time.h>
#include <c10/util/Exception.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <string>
#include <string_view>

#include "funcol/process_group/detail/work_access.h"
#include "interpreter.h"

namespace funcol::python {

inline c10::DistBackendError backend_error(const absl::Status& error, std::string_view note = {}) {
  return {c10::str("funcol: ", std::string(error.message()), note), nullptr};
}

// As Work::wait_for, but calls `check` now and then, and throws what that throws. The program has
// not been given the error, so funcol still reports it if nobody collects it.
inline absl::Status wait_interruptibly(const Work& work, absl::Duration limit,
                                       absl::FunctionRef<void()> check = handle_signals) {
  std::exception_ptr raised;
  const auto handle = [&] {
    try {
      check();
    } catch (...) {
      raised = std::current_exception();
    }
    return raised != nullptr;
  };
  const absl::FunctionRef<bool()> interrupted = handle;
  const WithoutGil released;
  absl::Status outcome = detail::wait_to_pass_on(work, limit, &interrupted);
  if (raised != nullptr) std::rethrow_exception(raised);
  return outcome;
}

// Returns `done()`, once that holds or `limit` has passed. `done` is called with `mutex` locked.
template <class Done>
bool wait_interruptibly(std::mutex& mutex, std::condition_variable& changed, absl::Duration limit,
                        const Done& done) {
  constexpr absl::Duration kSlice = absl::Milliseconds(20);
  const WithoutGil released;
  do {
    std::unique_lock lock(mutex);
    if (changed.wait_for(lock, absl::ToChronoMicroseconds(std::min(limit, kSlice)), done))
      return true;
    lock.unlock();
    handle_signals();
    limit -= kSlice;
  } while (limit > absl::ZeroDuration());
  return false;
}

}  // namespace funcol::python
