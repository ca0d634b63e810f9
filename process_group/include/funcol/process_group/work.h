#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/time/time.h>

#include <memory>

#include "funcol/process_group/detail/completion.h"
#include "funcol/process_group/detail/ref.h"
#include "funcol/process_group/detail/unique_function.h"
#include "funcol/process_group/device.h"

namespace funcol {
namespace detail {
class KeepAlive;
struct WorkAccess;
}  // namespace detail

// A queued call. It finishes whether or not anyone waits, and until then keeps its group alive.
// Copies stand for the same call, and any thread may use them. An error that no wait has given to
// a caller is written to standard error when the last copy goes.
class [[nodiscard]] Work {
 public:
  // Stands for no call: it is ready, with kFailedPrecondition. A moved-from Work is the same.
  Work() = default;

  // Whether the call has finished, with or without an error. Does not block.
  bool ready() const;
  // Blocks until the call has finished, and gives its outcome. May be repeated.
  absl::Status wait() const;
  // As `wait`, but gives up with kDeadlineExceeded after `limit`. The call goes on.
  absl::Status wait_for(absl::Duration limit) const;
  // As `wait_for`, but also gives up, with kCancelled, once `interrupted` returns true. This thread
  // calls it about every 20 ms while the call makes no progress. It may use funcol, but must not
  // throw.
  absl::Status wait_for(absl::Duration limit, absl::FunctionRef<bool()> interrupted) const;
  // Makes the result usable by later work on `stream`. On a GPU it blocks only until the call is
  // enqueued; `wait` gives any error that comes later. For host memory this is `wait`.
  absl::Status wait_on(Stream stream) const;

  // Work that ends with what `continuation` returns. That runs once this work has finished, on a
  // GPU too, and is given its outcome, good or bad. It runs now, or else on the thread that
  // finishes the work, and may neither call a collective nor wait. An exception becomes kUnknown.
  Work then(detail::UniqueFunction<absl::Status(const absl::Status&)> continuation) const;

 private:
  friend struct detail::WorkAccess;

  std::shared_ptr<const detail::KeepAlive> keep_alive_;
  detail::Ref<detail::Completion> completion_;
};

}  // namespace funcol
