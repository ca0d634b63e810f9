#include "work.h"

#include <ATen/ThreadLocalState.h>
#include <ATen/record_function.h>

#include <torch/csrc/autograd/graph_task.h>
#include <optional>
#include <utility>

#include "base/deadline.h"
#include "waiting.h"

namespace funcol::python {
namespace {

// The base class allocates for a profiler, also if none is running.
bool is_profiled() { return at::hasCallbacks(); }

}  // namespace

bool in_backward_pass() { return torch::autograd::get_current_graph_task_id() != -1; }

TorchWork::TorchWork(std::shared_ptr<TorchGroup> group, int rank, uint64_t sequence,
                     Description description)
    : c10d::Work(rank, description.type, is_profiled() ? description.title : nullptr,
                 is_profiled() ? std::optional(description.inputs.vec()) : std::nullopt),
      group_(std::move(group)),
      sequence_(sequence),
      results_(std::move(description.results)),
      envelope_(std::move(description.envelope)) {}

void TorchWork::begin(const funcol::Work& work) {
  const std::lock_guard lock(mutex_);
  completion_ = detail::WorkAccess::completion(work);
  keep_alive_ = detail::WorkAccess::keep_alive(work);
  begun_.store(true, std::memory_order_release);
  cv_.notify_all();
}

std::optional<funcol::Work> TorchWork::work() const {
  std::shared_ptr<const detail::KeepAlive> group = keep_alive_.lock();
  if (group == nullptr && !completion_->ready()) return std::nullopt;
  return detail::WorkAccess::make(completion_, std::move(group));
}

bool TorchWork::isCompleted() {
  // A look may finish a call, which is as slow as a wait.
  const WithoutGil released;
  const std::optional<funcol::Work> looked_at = has_begun() ? work() : std::nullopt;
  if (!looked_at || !looked_at->ready()) return false;
  conclude(*looked_at).IgnoreError();
  return true;
}

bool TorchWork::await_beginning(absl::Duration limit) {
  // A callback may wait for a call that was put behind it.
  while (!has_begun() && group_->callbacks().is_current() && group_->callbacks().run_next()) {
  }
  return has_begun() || wait_interruptibly(mutex_, cv_, limit, [this] { return has_begun(); });
}

absl::Status TorchWork::outcome(absl::Duration limit, absl::FunctionRef<void()> check) {
  if (group_->inherited()) throw backend_error(group_->why_closed());
  const WithoutGil released;
  const detail::Deadline deadline(limit);
  if (await_beginning(limit)) {
    const std::optional<funcol::Work> awaited = work();
    if (!awaited) return group_->why_closed();
    wait_interruptibly(*awaited, deadline.remaining(), check).IgnoreError();
    if (completion_->ready()) return conclude(*awaited);
  }
  throw backend_error(absl::DeadlineExceededError(c10::str(
      "the wait timed out after ", absl::FormatDuration(limit), ", and the call goes on")));
}

bool TorchWork::wait(std::chrono::milliseconds timeout) {
  const absl::Status status =
      outcome(timeout > kNoTimeout ? absl::FromChrono(timeout) : absl::InfiniteDuration());
  synchronize();
  if (!status.ok()) throw backend_error(status, group_->note());
  return true;
}

absl::Status TorchWork::conclude(const funcol::Work& finished) {
  absl::Status status = finished.wait();
  std::call_once(concluded_, [&] {
    finish(status.ok() ? nullptr : std::make_exception_ptr(backend_error(status, group_->note())));
  });
  return status;
}

int TorchWork::sourceRank() const {
  TORCH_CHECK(envelope_ != nullptr, "funcol: only a receive has a source");
  const bool received = has_begun() && completion_->ready() && completion_->status().ok();
  TORCH_CHECK(received, "funcol: a receive has a source only once it has succeeded");
  return envelope_->source;
}

std::vector<at::Tensor> TorchWork::result() {
  TORCH_CHECK(isCompleted(), "funcol: the work has not finished; call wait() before result()");
  if (const std::exception_ptr error = exception()) std::rethrow_exception(error);
  return results_;
}

c10::intrusive_ptr<c10::ivalue::Future> TorchWork::getFuture() {
  // A message may be pending for as long as it likes, and would hold up the group's other futures.
  TORCH_CHECK(!c10d::isP2POp(opType_), "funcol: a send or a receive has no future; call wait()");
  if (group_->inherited()) throw backend_error(group_->why_closed());
  std::unique_lock lock(mutex_);
  if (future_) return future_;
  const auto future = future_ =
      c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  lock.unlock();
  // A callback that waits for this future would keep its own thread from completing it.
  if (group_->callbacks().is_current() || isCompleted()) {
    complete(*future, await_error(interrupts()));
    return future;
  }
  const auto self = c10::intrusive_ptr<TorchWork>::reclaim_copy(this);
  const auto error = std::make_shared<std::exception_ptr>();
  group_->callbacks().post(
      {.wait = [self, error, before = interrupts()] { *error = self->await_error(before); },
       .run =
           [self, error, future, modes = at::ThreadLocalState()] {
             const at::ThreadLocalStateGuard as_the_caller(modes);
             self->complete(*future, *error);
           },
       .may_overtake = !in_backward_pass()});
  return future;
}

std::exception_ptr TorchWork::await_error(int interrupts_before) {
  try {
    const absl::Status status = outcome(absl::InfiniteDuration(), [=] {
      if (interrupts() == interrupts_before) return;
      throw backend_error(absl::CancelledError("Ctrl-C came while this future was pending"));
    });
    return status.ok() ? nullptr : std::make_exception_ptr(backend_error(status, group_->note()));
  } catch (const c10::DistBackendError&) {
    return std::current_exception();
  }
}

void TorchWork::complete(c10::ivalue::Future& future, std::exception_ptr error) const {
  if (error == nullptr) {
    future.markCompleted(results_);
  } else {
    future.setError(std::move(error));
  }
}

void TorchWork::abort() { group_->ranks().abort("Work.abort() was called"); }

}  // namespace funcol::python
