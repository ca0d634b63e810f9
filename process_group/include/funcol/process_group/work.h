#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>
#include <absl/time/time.h>
#include <absl/types/span.h>

#include <memory>
#include <utility>

#include "funcol/process_group/detail/completion.h"
#include "funcol/process_group/detail/ref.h"
#include "funcol/process_group/device.h"

namespace funcol {
namespace detail {
class Anchor;
struct WorkAccess;
}  // namespace detail

// A queued call. It finishes whether or not anyone waits, and keeps its group alive. Copies stand
// for the same call, and any thread may use them.
class [[nodiscard]] Work {
 public:
  // Stands for no call: it is ready, with kFailedPrecondition. A moved-from Work is the same.
  Work() = default;

  // Whether the call has finished, well or badly. Does not block.
  bool ready() const;
  // Blocks until the call has finished. May be repeated.
  absl::Status wait() const;
  // As `wait`, but gives up with kDeadlineExceeded after `limit`. The call goes on.
  absl::Status wait_for(absl::Duration limit) const;
  // Makes the result usable by later work on `stream`. On a GPU it blocks only until the call is
  // enqueued, and does not vouch that the ranks agreed. For host memory this is `wait`.
  absl::Status wait_on(Stream stream) const;

 private:
  friend struct detail::WorkAccess;

  std::shared_ptr<const detail::Anchor> anchor_;
  detail::Ref<detail::Completion> completion_;
};

namespace detail {

struct WorkAccess {
  static Work make(Ref<Completion> completion, std::shared_ptr<const Anchor> anchor) {
    Work work;
    work.anchor_ = std::move(anchor);
    work.completion_ = std::move(completion);
    return work;
  }
  static const Ref<Completion>& completion(const Work& work) { return work.completion_; }
  static const std::shared_ptr<const Anchor>& anchor(const Work& work) { return work.anchor_; }
};

absl::Status empty_work_error();

// Work that has already ended with `status`.
Work finished_work(absl::Status status, std::unique_ptr<Completion> completion = nullptr);

// Once all of `inputs` have finished, `result` gets the first one's error; if there is none, `body`
// runs and `result` gets the outcome and value of the Work that it returns.
Work continue_after(absl::Span<const Work> inputs, std::unique_ptr<Completion> result,
                    absl::AnyInvocable<Work()> body);

}  // namespace detail
}  // namespace funcol
