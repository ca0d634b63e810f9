#include "nccl/teardown.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/deadline.h"
#include "base/thread.h"

namespace funcol::detail::nccl {
namespace {

using CommList = std::vector<std::shared_ptr<Comm>>;

constexpr absl::Duration kTeardownTick = absl::Milliseconds(1);
// How long a launch may keep its lock before it counts as blocked inside NCCL.
constexpr absl::Duration kLongestLaunch = absl::Milliseconds(50);
// A destroyed graph releases its communicators a little later, on a thread of the driver.
constexpr absl::Duration kLongestGraphRelease = absl::Milliseconds(100);
// The longest that finalizing takes when it is not waiting for another rank.
constexpr absl::Duration kLongestFinalize = absl::Milliseconds(500);
// NCCL's proxy thread looks at the abort flag twice a second.
constexpr absl::Duration kLongestAbort = absl::Seconds(2);

bool any_in_graph(const CommList& comms) { return std::ranges::any_of(comms, &Comm::in_graph); }

// NCCL frees no communicator that a graph holds. Waiting outside NCCL lets the process exit
// meanwhile.
void await_graphs(const CommList& comms) {
  while (any_in_graph(comms) && !exiting()) absl::SleepFor(10 * kTeardownTick);
}

// Inside an NCCL group, ncclCommAbort only raises the flag at which the communicator's kernels and
// blocked calls give up. It makes no CUDA call, and frees nothing until the group ends. This
// function opens the group, and returns once every flag is up and no thread is launching.
void raise_abort_flags(const NcclApi& nccl, const CommList& comms, LaunchLock& launches) {
  nccl.ncclGroupStart();
  std::set<ncclComm_t> raised;
  const auto raise_where = [&](auto chosen) {
    const size_t before = raised.size();
    for (const std::shared_ptr<Comm>& comm : comms) {
      ncclComm_t handle = std::atomic_ref(comm->handle).load();
      if (handle == nullptr || raised.contains(handle) || !chosen(handle)) continue;
      raised.insert(handle);
      nccl.ncclCommAbort(handle);
    }
    return raised.size() > before;
  };
  const auto any = [](ncclComm_t /*handle*/) { return true; };
  const Deadline blocked(kLongestLaunch);
  std::unique_lock launching(launches.mutex, std::defer_lock);
  while (!launching.try_lock()) {
    // A non-blocking launch gives up by itself, and its polls would race with an abort.
    if (blocked.passed() && !launches.non_blocking.load()) raise_where(any);
    absl::SleepFor(kTeardownTick);
  }
  // Abort idle communicators first: an abort waits for a call in progress, and that call may be
  // waiting for another communicator's kernel.
  raise_where([&](ncclComm_t handle) {
    ncclResult_t state = ncclSuccess;
    return nccl.ncclCommGetAsyncError(handle, &state) != ncclSuccess || state != ncclInProgress;
  });
  // Repeat, since aborting the parent of a split in progress reveals the child's handle.
  while (raise_where(any)) {
  }
}

// Frees the communicators whose flags are up.
void end_aborts(const NcclApi& nccl, const Gpu& gpu, const CommList& comms) {
  await_graphs(comms);
  run_before_exit([&] {
    const Gpu::Scope scope(gpu);
    nccl.ncclGroupEnd();
  });
}

// One communicator's orderly shutdown, which becomes an abort if the host's other ranks do not take
// part. NCCL waits for those ranks without limit in ncclCommDestroy, and in newer releases in
// ncclCommFinalize.
class Destruction {
 public:
  Destruction(const NcclApi& nccl, const Gpu& gpu, std::shared_ptr<Comm> comm,
              HostBarrier finalized, const std::atomic<bool>& out_of_time)
      : nccl_(nccl),
        gpu_(gpu),
        comms_{std::move(comm)},
        finalized_(std::move(finalized)),
        out_of_time_(out_of_time) {}

  void run() {
    await_graphs(comms_);
    finalized_.open();
    bool healthy = false;
    run_before_exit([&] {
      healthy = supervise_finalize();
      if (!healthy) raise_abort_flags(nccl_, comms_, finalizing_);
      if (finalizer_.joinable()) finalizer_.join();
    });
    if (!healthy) return end_aborts(nccl_, gpu_, comms_);
    // ncclCommDestroy cannot be interrupted, so call it only once it cannot block.
    while (healthy && !finalized_.passed()) {
      healthy = !must_end();
      absl::SleepFor(kTeardownTick);
    }
    run_before_exit([&] {
      const Gpu::Scope scope(gpu_);
      (healthy ? nccl_.ncclCommDestroy : nccl_.ncclCommAbort)(handle());
    });
  }

 private:
  ncclComm_t handle() const { return comms_.front()->handle; }
  bool must_end() const { return exiting() || out_of_time_.load(); }

  // On failure, the finalizing thread may still be blocked.
  bool supervise_finalize() {
    std::packaged_task<bool()> task([this] { return finalize(); });
    std::future<bool> outcome = task.get_future();
    absl::StatusOr<std::thread> thread =
        start_background_thread("funcol-finalize", std::move(task));
    if (!thread.ok()) return false;
    finalizer_ = *std::move(thread);
    const Deadline blocked(kLongestFinalize);
    while (outcome.wait_for(absl::ToChronoMilliseconds(kLongestLaunch)) !=
           std::future_status::ready) {
      if (!blocked.passed() || !(must_end() || finalized_.has_lost_a_rank())) continue;
      given_up_.store(true);
      return false;
    }
    return outcome.get();
  }

  bool finalize() {
    const Gpu::Scope scope(gpu_);
    const std::lock_guard lock(finalizing_.mutex);
    if (given_up_.load()) return false;
    ncclResult_t state = nccl_.ncclCommFinalize(handle());
    if (state == ncclInProgress) finalizing_.non_blocking.store(true);
    while ((state == ncclSuccess || state == ncclInProgress) && !given_up_.load()) {
      if (nccl_.ncclCommGetAsyncError(handle(), &state) != ncclSuccess) return false;
      if (state == ncclSuccess) return true;
      absl::SleepFor(kTeardownTick);
    }
    return false;
  }

  const NcclApi& nccl_;
  const Gpu& gpu_;
  const CommList comms_;
  HostBarrier finalized_;
  const std::atomic<bool>& out_of_time_;
  LaunchLock finalizing_;
  std::thread finalizer_;
  // Set before the abort takes `finalizing_`, after which no call on the communicator may begin.
  std::atomic<bool> given_up_{false};
};

}  // namespace

void Teardowns::destroy(const std::shared_ptr<Comm>& comm, HostBarrier finalized) {
  start({comm}, [&nccl = nccl_, &gpu = gpu_, comm, finalized = std::move(finalized),
                 out_of_time = out_of_time_]() mutable {
    Destruction(nccl, gpu, comm, std::move(finalized), *out_of_time).run();
  });
}

bool Teardowns::abort(CommList comms, std::shared_ptr<LaunchLock> launches) {
  auto body = [&nccl = nccl_, &gpu = gpu_, comms, launches = std::move(launches)] {
    run_before_exit([&] { raise_abort_flags(nccl, comms, *launches); });
    end_aborts(nccl, gpu, comms);
  };
  return start(std::move(comms), std::move(body));
}

bool Teardowns::start(CommList comms, UniqueFunction<void()> body) {
  std::packaged_task<void()> task(std::move(body));
  std::future<void> done = task.get_future();
  absl::StatusOr<std::thread> thread = start_background_thread("funcol-teardown", std::move(task));
  if (!thread.ok()) return false;
  const std::lock_guard lock(mutex_);
  std::erase_if(started_,
                [](const Teardown& old) { return old.ends_within(absl::ZeroDuration()); });
  Teardown& teardown = started_.emplace_back();
  teardown.comms = std::move(comms);
  teardown.done = std::move(done);
  teardown.thread = *std::move(thread);
  return true;
}

bool Teardowns::await(absl::Duration limit) {
  std::list<Teardown> teardowns;
  {
    const std::lock_guard lock(mutex_);
    teardowns.swap(started_);
  }
  const auto all_end_within = [&](absl::Duration time) {
    const Deadline deadline(time);
    const Deadline graphs_released(std::min(time, kLongestGraphRelease));
    return std::ranges::all_of(teardowns, [&](const Teardown& teardown) {
      return teardown.ends_within(graphs_released.remaining()) || any_in_graph(teardown.comms) ||
             teardown.ends_within(deadline.remaining());
    });
  };
  if (all_end_within(limit)) return true;
  out_of_time_->store(true);
  return !exiting() && all_end_within(kLongestAbort);
}

Teardowns::Teardown::~Teardown() {
  if (ends_within(absl::ZeroDuration())) {
    thread.join();
  } else {
    thread.detach();
  }
}

bool Teardowns::Teardown::ends_within(absl::Duration limit) const {
  return done.wait_for(absl::ToChronoMicroseconds(limit)) == std::future_status::ready;
}

}  // namespace funcol::detail::nccl
