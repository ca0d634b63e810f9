// Not part of the API.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/time/time.h>
#include <absl/types/span.h>

#include <memory>
#include <utility>

#include "funcol/process_group/detail/unique_function.h"
#include "funcol/process_group/work.h"

namespace funcol::detail {

struct WorkAccess {
  static Work make(Ref<Completion> completion, std::shared_ptr<const KeepAlive> keep_alive) {
    Work work;
    work.keep_alive_ = std::move(keep_alive);
    work.completion_ = std::move(completion);
    return work;
  }
  static const Ref<Completion>& completion(const Work& work) { return work.completion_; }
  static const std::shared_ptr<const KeepAlive>& keep_alive(const Work& work) {
    return work.keep_alive_;
  }
};

absl::Status empty_work_error();

// Work that has already ended with `status`.
Work finished_work(absl::Status status, std::unique_ptr<Completion> completion = nullptr);

// Once all of `inputs` have finished, `result` gets the first error among them. If none failed,
// `body` runs, and `result` gets the outcome and value of the Work that `body` returns. `body` may
// be null for a `result` that needs nothing more.
Work continue_after(absl::Span<const Work> inputs, std::unique_ptr<Completion> result,
                    UniqueFunction<Work()> body);

// Work that ends as `source` does, on a stream too. `view` already has its value, which shares the
// tensors that `source` fills in. The value may hold groups, so it goes with its last consumer.
Work present(const Work& source, std::unique_ptr<Completion> view);

// As Work::wait_for, but an error does not count as collected, since the caller will pass it on.
// `interrupted` may be null.
absl::Status wait_to_pass_on(const Work& work, absl::Duration limit = absl::InfiniteDuration(),
                             const absl::FunctionRef<bool()>* interrupted = nullptr);

}  // namespace funcol::detail
