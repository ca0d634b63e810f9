#include "group.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/deadline.h"
#include "funcol/process_group/flight_recorder.h"
#include "interpreter.h"
#include "runtime/group_handle.h"
#include "waiting.h"

namespace funcol::python {
namespace {

struct OpenGroups {
  std::mutex mutex;
  std::vector<std::weak_ptr<TorchGroup>> all;
};

// Unlike Work::ready, this does not count as waiting for the work.
bool has_finished(const Work& work) { return detail::WorkAccess::completion(work)->ready(); }

}  // namespace

std::shared_ptr<TorchGroup> TorchGroup::make(const ProcessGroup& ranks, std::string note) {
  auto group = detail::make_leaked_on_fork<TorchGroup>(ranks, std::move(note));
  auto& open = detail::process_local<OpenGroups>();
  const std::lock_guard lock(open.mutex);
  std::erase_if(open.all, [](const auto& each) { return each.expired(); });
  open.all.push_back(group);
  return group;
}

TorchGroup::TorchGroup(const ProcessGroup& ranks, std::string note)
    : note_(std::move(note)), ranks_(ranks) {}

// Dropping the last handle waits for the group's calls.
TorchGroup::~TorchGroup() {
  const WithoutGil released;
  tracked_.clear();
  ranks_.reset();
}

std::optional<ProcessGroup> TorchGroup::find_ranks() {
  if (inherited()) return std::nullopt;
  const std::lock_guard lock(mutex_);
  return ranks_;
}

ProcessGroup TorchGroup::ranks() {
  if (const std::optional<ProcessGroup> ranks = find_ranks()) return *ranks;
  throw backend_error(why_closed());
}

absl::Status TorchGroup::why_closed() const {
  if (inherited()) return detail::inherited_through_fork();
  return absl::FailedPreconditionError("the process group has been destroyed");
}

std::shared_ptr<TorchGroup> TorchGroup::subgroup(std::string_view name,
                                                 absl::Span<const int> members,
                                                 absl::Duration timeout) {
  const absl::StatusOr<ProcessGroup> made = ranks().named_subgroup(name, members, {timeout});
  if (!made.ok()) throw backend_error(made.status(), note_);
  return make(*made, note_);
}

void TorchGroup::track(const Work& work) {
  const std::lock_guard lock(mutex_);
  if (tracked_.size() >= next_sweep_) {
    std::erase_if(tracked_, has_finished);
    next_sweep_ = 2 * tracked_.size();
  }
  tracked_.push_back(work);
}

bool TorchGroup::finish_pending(absl::Duration limit) {
  const detail::Deadline deadline(limit);
  if (!callbacks_->is_current() && !callbacks_->wait_until_idle(limit)) return false;
  std::unique_lock lock(mutex_);
  const std::vector<Work> pending = std::exchange(tracked_, {});
  lock.unlock();
  return std::ranges::all_of(pending, [&](const Work& work) {
    wait_interruptibly(work, deadline.remaining()).IgnoreError();
    return has_finished(work);
  });
}

void TorchGroup::close(absl::Duration limit) {
  // An aborted call ends at once, but its callback is the program's, and may not.
  constexpr absl::Duration kGraceForCallbacks = absl::Seconds(5);
  const bool interrupted = is_ending_by_interrupt();
  const WithoutGil released;
  const std::optional<ProcessGroup> ranks = find_ranks();
  if (!ranks) return;
  // Python handles SIGINT itself, so the library's own handler saves no record. A failed world has
  // written one already.
  if (interrupted && ranks->name() == "world" && ranks->status().ok()) {
    write_flight_record(*ranks).IgnoreError();
  }
  bool finished = false;
  std::exception_ptr raised;
  try {
    finished = finish_pending(limit);
  } catch (...) {
    raised = std::current_exception();
  }
  if (!finished) ranks->abort("it was destroyed before its calls had finished");
  std::unique_lock lock(mutex_);
  ranks_.reset();
  lock.unlock();
  callbacks_->release_threads();
  if (!finished && !callbacks_->is_current()) callbacks_->wait_until_idle(kGraceForCallbacks);
  if (raised != nullptr) std::rethrow_exception(raised);
}

void TorchGroup::close_all(bool failed) {
  auto& open = detail::process_local<OpenGroups>();
  std::unique_lock lock(open.mutex);
  std::vector<std::shared_ptr<TorchGroup>> all;
  for (const std::weak_ptr<TorchGroup>& each : open.all) {
    if (std::shared_ptr<TorchGroup> group = each.lock()) all.push_back(std::move(group));
  }
  lock.unlock();
  // Nothing shows here that the program has called sys.exit(1), so no exit waits for the timeout.
  constexpr absl::Duration kLimitAtExit = absl::Seconds(10);
  detail::Deadline deadline(failed ? kLimitAfterFailure : kLimitAtExit);
  const auto on_each = [&](const auto& step) {
    for (const std::shared_ptr<TorchGroup>& group : all) {
      try {
        step(*group);
      } catch (const std::exception&) {
        // After Ctrl-C, the rest are not waited for.
        deadline = detail::Deadline(absl::ZeroDuration());
      }
    }
  };
  // A callback may use any group, so none is closed before all have run.
  on_each([&](TorchGroup& group) { group.callbacks().wait_until_idle(deadline.remaining()); });
  on_each([&](TorchGroup& group) { group.close(deadline.remaining()); });
}

}  // namespace funcol::python
