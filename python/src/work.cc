#include "work.h"

#include <ATen/ThreadLocalState.h>
#include <ATen/record_function.h>

#include <optional>
#include <utility>

#include "base/deadline.h"
#include "waiting.h"

namespace funcol::python {
namespace {

// The base class allocates for a profiler, also if none is running.
bool is_profiled() { return at::hasCallbacks(); }

}  // namespace

TorchWork::TorchWork(std::shared_ptr<TorchGroup> group, int rank, uint64_t sequence,
                     Description description)
    : c10d::Work(rank, description.type, is_profiled() ? description.title : nullptr,
                 is_profiled() ? std::optional(description.inputs.vec()) : std::nullopt),
      group_(std::move(group)),
      sequence_(sequence),
      results_(std::move(description.results)),
      envelope_(std::move(description.envelope)) {}

TorchWork::~TorchWork() {
  if (group_->inherited() || group_->find_ranks()) return;
  // This may be the last handle of a closed group, whose end waits for funcol's threads.
  const WithoutGil released;
  work_ = {};
}

void TorchWork::begin(funcol::Work work) {
  const std::lock_guard lock(mutex_);
  work_ = std::move(work);
  begun_.store(true, std::memory_order_release);
  cv_.notify_all();
}

bool TorchWork::isCompleted() {
  // A look may finish a call, which is as slow as a wait.
  const WithoutGil released;
  if (!has_begun() || !work_.ready()) return false;
  conclude().IgnoreError();
  return true;
}

bool TorchWork::await_beginning(absl::Duration limit) {
  // A callback may wait for a call that was put behind it.
  while (!has_begun() && group_->callbacks().is_current() && group_->callbacks().run_next()) {
  }
  return has_begun() || wait_interruptibly(mutex_, cv_, limit, [this] { return has_begun(); });
}

absl::Status TorchWork::outcome(absl::Duration limit) {
  if (group_->inherited()) group_->ranks();
  const detail::Deadline deadline(limit);
  if (await_beginning(limit) &&
      (wait_interruptibly(work_, deadline.remaining()).ok() || work_.ready())) {
    return conclude();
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

absl::Status TorchWork::conclude() {
  absl::Status status = work_.wait();
  std::call_once(concluded_, [&] {
    finish(status.ok() ? nullptr : std::make_exception_ptr(backend_error(status, group_->note())));
  });
  return status;
}

int TorchWork::sourceRank() const {
  TORCH_CHECK(envelope_ != nullptr, "funcol: only a receive has a source");
  const bool received = has_begun() && work_.ready() && work_.wait().ok();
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
  if (group_->inherited()) group_->ranks();
  std::unique_lock lock(mutex_);
  if (future_) return future_;
  const auto future = future_ =
      c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  lock.unlock();
  // A callback that waits for this future would keep its own thread from completing it.
  if (group_->callbacks().is_current() || isCompleted()) {
    complete(*future);
  } else {
    group_->callbacks().post([self = c10::intrusive_ptr<TorchWork>::reclaim_copy(this), future,
                              modes = at::ThreadLocalState()] {
      const at::ThreadLocalStateGuard as_the_caller(modes);
      self->complete(*future);
    });
  }
  return future;
}

void TorchWork::complete(c10::ivalue::Future& future) {
  if (outcome().ok()) {
    future.markCompleted(results_);
  } else {
    future.setError(exception());
  }
}

void TorchWork::abort() { group_->ranks().abort("Work.abort() was called"); }

}  // namespace funcol::python
