#include "ops/background_call.h"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "base/checks.h"
#include "base/exit_wait.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/status.h"
#include "base/thread.h"
#include "ops/composite.h"
#include "runtime/group_handle.h"
#include "runtime/observer.h"
#include "transport/transfer.h"

namespace funcol::detail {
namespace {

// The process's unfinished background calls, oldest first.
class BackgroundCalls {
 public:
  struct Entry {
    // Tells ranks apart, since they may be threads. Only compared.
    const Engine* engine;
    int world_rank;
    std::weak_ptr<const GroupHandle> own_group;
    std::string subject;
    std::string description;
    uint64_t number = 0;
  };

  // Returns the call's number.
  uint64_t add(Entry entry) {
    const std::lock_guard lock(mutex_);
    entry.number = next_number_++;
    return entries_.emplace_back(std::move(entry)).number;
  }

  void remove(uint64_t number) {
    const std::lock_guard lock(mutex_);
    entries_.remove_if([&](const Entry& entry) { return entry.number == number; });
    changed_.notify_all();
  }

  // Waits for the rank's calls on `subject` that came before call `number`, or before now. Those
  // that it made in a world that has since failed count too, since they may still commit.
  void await(const Engine* engine, int world_rank, const std::string& subject,
             std::optional<uint64_t> number) {
    std::unique_lock lock(mutex_);
    const std::vector<Entry> earlier(entries_.begin(), entries_.end());
    lock.unlock();
    std::set<uint64_t> awaited;
    for (const Entry& entry : earlier) {
      if (entry.number >= number.value_or(UINT64_MAX) || entry.subject != subject) continue;
      if (entry.engine == engine || (entry.world_rank == world_rank && has_failed(entry))) {
        awaited.insert(entry.number);
      }
    }
    const auto is_awaited = [&](const Entry& entry) { return awaited.contains(entry.number); };
    lock.lock();
    changed_.wait(lock, [&] { return std::ranges::none_of(entries_, is_awaited); });
  }

  // A process that fails does not wait, since its peers may be waiting for it in another call.
  void end_process(int exit_status) {
    std::unique_lock lock(mutex_);
    if (exit_status == 0) changed_.wait(lock, [&] { return entries_.empty(); });
    if (std::exchange(ended_, true)) return;
    for (const Entry& entry : entries_) {
      log_always(entry.world_rank, text("the process exits before the end of ", entry.description));
    }
  }

 private:
  static bool has_failed(const Entry& entry) {
    const std::shared_ptr<const GroupHandle> group = entry.own_group.lock();
    return group != nullptr && group->communicator().health().failed();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Entry> entries_;
  uint64_t next_number_ = 0;
  bool ended_ = false;
};

// A rank whose group has failed may never make the call, so that failure ends the wait too. The
// group is held weakly, so that the peers see this rank leave it.
absl::Status await_arrivals(const Work& arrivals, const std::weak_ptr<const GroupHandle>& parent) {
  absl::Status failure;
  const absl::Status outcome = arrivals.wait_for(absl::InfiniteDuration(), [&] {
    if (const auto group = parent.lock()) failure = group->communicator().health().status();
    return !failure.ok();
  });
  return failure.ok() ? outcome : failure;
}

absl::Status run_body(BackgroundBody body, const ProcessGroup& group, const Work& arrivals,
                      const std::weak_ptr<const GroupHandle>& parent) {
  absl::Status outcome = await_arrivals(arrivals, parent);
  try {
    if (outcome.ok()) return body(group);
  } catch (const std::bad_alloc&) {
    outcome = absl::ResourceExhaustedError("out of memory");
  }
  group.abort(std::string(outcome.message()));
  static_cast<void>(arrivals.wait());
  return outcome;
}

}  // namespace

Future<void> run_in_background(const ProcessGroup& group, const Call& call, std::string subject,
                               BackgroundBody body) {
  const std::string description = text(call.name.text, " of ", quote_name(subject), " at ",
                                       call.where.file(), ":", call.where.line());
  const auto failed = [&](const absl::Status& cause) {
    return Future<void>(with_context(cause, description));
  };
  if (in_continuation()) return failed(invalid("a continuation may not make this call"));
  if (const absl::Status health = group.status(); !health.ok()) return failed(health);
  const absl::StatusOr<ProcessGroup> own_group =
      group.named_subgroup(call.name.text, all_ranks(group.size()), {.timeout = call.timeout});
  if (!own_group.ok()) return failed(own_group.status());
  const Observer::Pause unobserved;
  Work arrivals = compare_arguments(*own_group, call, "");

  const std::shared_ptr<const GroupHandle>& handle = GroupAccess::handle(group);
  auto completion = Ref<Completion>::adopt(new FutureState<void>);
  handle->wake_after(*completion);
  set_exit_wait([](int status) { process_local<BackgroundCalls>().end_process(status); });
  BackgroundCalls& calls = process_local<BackgroundCalls>();
  const Engine* engine = &handle->engine();
  const int world_rank = group.world_ranks()[group.rank()];
  const uint64_t number =
      calls.add({engine, world_rank, GroupAccess::handle(*own_group), subject, description});

  absl::StatusOr<std::thread> thread = start_background_thread(
      "funcol-save", [=, &calls, subject = std::move(subject), body = std::move(body),
                      own = std::optional(*own_group), arrivals = std::move(arrivals),
                      parent = std::weak_ptr(handle), result = completion.get()]() mutable {
        calls.await(engine, world_rank, subject, number);
        const absl::Status outcome =
            run_body(std::exchange(body, nullptr), *own, std::exchange(arrivals, {}), parent);
        // Before the result, so that the caller's last handle is the one that ends the rank.
        own.reset();
        result->finish(with_context(outcome, description));
        calls.remove(number);
      });
  if (thread.ok()) {
    thread->detach();
  } else {
    calls.remove(number);
    own_group->abort(std::string(thread.status().message()));
    completion->finish(with_context(thread.status(), description));
  }
  return FutureAccess::make<void>(WorkAccess::make(std::move(completion), handle));
}

void await_background_calls(const ProcessGroup& group, const std::string& subject) {
  if (in_continuation()) return;
  const Communicator& communicator = communicator_of(group);
  process_local<BackgroundCalls>().await(&communicator.engine(), communicator.world_rank(), subject,
                                         std::nullopt);
}

}  // namespace funcol::detail
