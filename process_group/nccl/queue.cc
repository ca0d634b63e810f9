// The NCCL backend as the runtime sees it: a dispatcher and a watchdog, and their threads.
#include <absl/time/clock.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <thread>
#include <utility>

#include "base/deadline.h"
#include "base/status.h"
#include "base/thread.h"
#include "nccl/dispatcher.h"
#include "nccl/gpu_memory.h"
#include "nccl/watchdog.h"
#include "runtime/communicator.h"
#include "runtime/device_queue.h"

namespace funcol::detail {
namespace nccl {
namespace {

// The poller ticks at kBusyTick while there are tasks, and for kQuietTicks afterwards. When idle,
// the poller and the watchdog tick at kRest, which is much shorter than the silence that marks a
// rank as stopped.
constexpr auto kBusyTick = std::chrono::microseconds(200);
// A program that makes kStreamingCalls in a tick is waiting for few of them, so the poller slows
// down. A thread that begins to wait polls for itself for that long.
constexpr auto kStreamingTick = std::chrono::microseconds(1000);
constexpr uint64_t kStreamingCalls = 32;
constexpr auto kMonitorTick = std::chrono::milliseconds(5);
constexpr auto kRest = std::chrono::milliseconds(50);
constexpr int kQuietTicks = 100;
// A loop whose collectives come more often than kIdleBeforeTrim keeps all the memory that it uses.
constexpr auto kIdleBeforeTrim = std::chrono::seconds(1);

void end_thread(std::thread& thread, bool can_join) {
  if (!thread.joinable()) return;
  // The caller may be `thread` itself, if a continuation dropped the last handle.
  if (can_join && thread.get_id() != std::this_thread::get_id()) {
    thread.join();
  } else {
    thread.detach();
  }
}

class Queue final : public DeviceQueue, public std::enable_shared_from_this<Queue> {
 public:
  Queue(const NcclApi& nccl, Gpu& gpu, CUstream stream, const std::shared_ptr<Engine>& engine,
        std::shared_ptr<Allocator> allocator)
      : gpu_(gpu),
        stream_(stream),
        has_allocator_(allocator != nullptr),
        comms_(nccl, gpu),
        watchdog_(gpu, comms_, engine),
        dispatcher_(gpu, comms_, watchdog_, stream, std::move(allocator), engine) {}

  absl::Status start() {
    const std::shared_ptr<Queue> self = shared_from_this();
    weak_dispatcher_ = std::shared_ptr<Dispatcher>(self, &dispatcher_);
    FUNCOL_ASSIGN_OR_RETURN(dispatcher_thread_, start_background_thread("funcol-dispatch", [self] {
                              self->dispatcher_.run();
                            }));
    FUNCOL_ASSIGN_OR_RETURN(poller_thread_,
                            start_background_thread("funcol-poller", [self] { self->poll(); }));
    FUNCOL_ASSIGN_OR_RETURN(watchdog_thread_,
                            start_background_thread("funcol-watchdog", [self] { self->watch(); }));
    return absl::OkStatus();
  }

  void submit(Communicator& group, DeviceRequest request) override {
    const Completion* result = request.results.back();
    const auto task = make_task(group, request);
    {
      const Gpu::Scope scope(gpu_);
      if (const absl::Status marked = mark_inputs(*task); !marked.ok()) {
        task->end(GpuTask::End::kRefused, refuse(task->call(), marked));
      }
      // The checks are queued first, so that they run even if NCCL blocks this thread.
      dispatcher_.submit(task, [&] {
        for (size_t index = 0; index < task->parts.size(); ++index) {
          group.engine().defer(*request.parts[index].queue, make_host_part(task, index));
        }
        watchdog_.add(task);
        wake_poller();
      });
    }
    // A launch may be waiting for the check: this one, or a peer's that spans pairs' communicators.
    if (!task->enqueued() || task->parts.front().size < group.size()) group.engine().hurry();
    // The caller may end its capture as soon as `submit` returns.
    while (task->captured && !task->published) {
      group.engine().drive_until([] { return false; }, absl::Microseconds(50), result);
      watchdog_.retire();
    }
  }

  void abort(const absl::Status& cause) override {
    comms_.request_abort(cause);
    wake_poller();
  }

  void close(Communicator& group) override {
    if (exiting()) return;
    const Deadline deadline(group.timeout());
    while (watchdog_.has_unpublished(group) && !exiting()) {
      if (deadline.passed()) {
        group.abort(text("it was destroyed, and its work on the GPU did not finish within ",
                         group.timeout()));
      }
      // Retire here, since the caller may be the poller's own thread.
      watchdog_.retire();
      group.engine().drive_until([] { return false; }, absl::Microseconds(100));
    }
    comms_.close(group);
  }

  void shut_down() override {
    const Deadline deadline(exiting() ? absl::ZeroDuration() : kLongestTeardown);
    // Failed tasks hold their memory until the abort has drained the stream.
    while (!deadline.passed() && watchdog_.retire()) absl::SleepFor(absl::Microseconds(200));
    const bool dispatcher_stopped = dispatcher_.stop(deadline.remaining());
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
      poller_woken_.notify_one();
      stopped_.notify_one();
    }
    end_thread(dispatcher_thread_, dispatcher_stopped);
    end_thread(watchdog_thread_, true);
    end_thread(poller_thread_, true);
    const bool busy = watchdog_.retire();
    // After a failure, other ranks may never arrive, and the survivors of a shrink are waiting.
    const absl::Duration for_others =
        comms_.aborting() ? absl::ZeroDuration() : deadline.remaining();
    if (comms_.await_teardown(for_others) && dispatcher_stopped && !busy)
      gpu_.return_stream(stream_);
  }

 private:
  std::shared_ptr<GpuTask> make_task(Communicator& group, DeviceRequest& request) {
    const size_t count = request.parts.size();
    const OpQueue* only_queue = count == 1 ? request.parts.front().queue : nullptr;
    auto task = make_small_shared<GpuTask>(
        count, make_small_shared<TaskOutcome>(count, only_queue, weak_dispatcher_));
    task->group = &group;
    task->watchdog = &watchdog_;
    task->world_rank = group.world_rank();
    task->number = submitted_.fetch_add(1, std::memory_order_relaxed) + 1;
    task->epoch = group.engine().rank_error().epoch();
    task->results = std::move(request.results);
    for (Completion* result : task->results) result->set_launch(task);
    for (size_t index = 0; index < task->parts.size(); ++index) {
      GpuTask::Part& part = task->parts[index];
      part.operation = std::move(request.parts[index].operation);
      part.route = request.parts[index].route;
      task->known_to_need_gpu |= !part.operation->device().value_or(Device::cpu()).is_cpu();
      part.operation->for_each_pending_operand([&](Completion& operand) { depend(task, operand); });
    }
    task->caller = {native(task->call().stream), gpu_.cache().releases()};
    if (request.subgroup) {
      task->split = {nullptr, group.world_rank(), 0};
      // A group of one needs no communicator.
      if (const Communicator* child = *request.subgroup; child != nullptr && child->size() > 1) {
        task->split = {child, child->world_ranks().front(), child->rank()};
      }
    }
    return task;
  }

  // An operand that fails before the task is planned refuses the task. An operand that fails later
  // fails the task.
  static void depend(const std::shared_ptr<GpuTask>& task, Completion& operand) {
    if (operand.launch() == nullptr) return;
    auto source = std::static_pointer_cast<const GpuTask>(operand.launch());
    task->upstream.emplace_back(source);
    operand.on_ready([weak = std::weak_ptr(task), source = std::move(source)] {
      const std::shared_ptr<GpuTask> dependant = weak.lock();
      if (dependant != nullptr && source->ended() && source->enqueued()) {
        dependant->end(GpuTask::End::kFailed, source->cause);
      }
    });
  }

  absl::Status mark_inputs(GpuTask& task) {
    FUNCOL_ASSIGN_OR_RETURN(task.captured, gpu_.is_capturing(task.caller.stream));
    // Mark the operands now: by launch time, the caller may have chosen another current stream.
    for (const GpuTask::Part& part : task.parts) {
      part.operation->for_each_operand_memory([&](Memory& memory) {
        GpuMemory* storage = GpuMemory::from(&memory);
        if (storage == nullptr || &storage->gpu() != &gpu_) return;
        storage->use_as_operand(task.call().stream, task.sources);
      });
    }
    // One handle of cudaStreamPerThread is many streams. A framework's allocator is passed the
    // launch's stream when a result is freed, by which time the caller's may be gone.
    task.on_callers_stream = task.captured || (task.call().same_stream && !has_allocator_ &&
                                               !is_per_thread(task.caller.stream));
    if (task.captured) return absl::OkStatus();
    if (task.on_callers_stream) task.home = gpu_.cache().home_of(task.caller.stream);
    if (task.home != nullptr && task.home->validated.load(std::memory_order_relaxed)) {
      return absl::OkStatus();
    }
    // This also refuses a stream of another GPU, which in NCCL would abort the communicators.
    FUNCOL_ASSIGN_OR_RETURN(EventRef recorded, gpu_.record(task.caller.stream));
    if (task.home != nullptr) task.home->validated.store(true, std::memory_order_relaxed);
    if (!task.on_callers_stream) task.inputs_ready = std::move(recorded);
    return absl::OkStatus();
  }

  void wake_poller() {
    if (!resting_.load(std::memory_order_relaxed)) return;
    const std::lock_guard lock(mutex_);
    poller_woken_.notify_one();
  }

  void poll() {
    constexpr int kIdleTicks = kQuietTicks + kIdleBeforeTrim / kRest;
    int quiet_ticks = 0;
    uint64_t added = 0;
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      resting_.store(quiet_ticks >= kQuietTicks, std::memory_order_relaxed);
      const uint64_t before = std::exchange(added, watchdog_.added());
      if (added != before) quiet_ticks = 0;
      const bool streaming = added - before >= kStreamingCalls && !watchdog_.congested();
      const auto tick = streaming ? kStreamingTick : kBusyTick;
      poller_woken_.wait_for(lock, quiet_ticks >= kQuietTicks ? kRest : tick);
      resting_.store(false, std::memory_order_relaxed);
      lock.unlock();
      const bool busy = watchdog_.retire();
      quiet_ticks = busy ? 0 : std::min(quiet_ticks + 1, kIdleTicks);
      if (quiet_ticks == kIdleTicks && watchdog_.added() == added && gpu_.usable()) {
        gpu_.cache().trim();
      }
      lock.lock();
    }
  }

  // Runs on a separate thread from the poller, which any CUDA call or continuation can block.
  void watch() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      lock.unlock();
      const bool busy = watchdog_.monitor();
      lock.lock();
      stopped_.wait_for(lock, busy ? kMonitorTick : kRest, [&] { return stopping_; });
    }
  }

  Gpu& gpu_;
  CUstream stream_;
  bool has_allocator_;
  CommCache comms_;
  Watchdog watchdog_;
  Dispatcher dispatcher_;
  std::weak_ptr<Dispatcher> weak_dispatcher_;
  // Relaxed: it only numbers the tasks.
  std::atomic<uint64_t> submitted_{0};
  std::thread dispatcher_thread_;
  std::thread poller_thread_;
  std::thread watchdog_thread_;

  std::mutex mutex_;
  std::condition_variable poller_woken_;
  std::condition_variable stopped_;
  // Relaxed: the poller sets it before Watchdog::added, and a caller tests it after Watchdog::add.
  std::atomic<bool> resting_{false};
  bool stopping_ = false;
};

}  // namespace
}  // namespace nccl

absl::StatusOr<int> count_devices() {
  FUNCOL_ASSIGN_OR_RETURN(const nccl::CudaApi* cuda, nccl::CudaApi::load());
  FUNCOL_RETURN_IF_ERROR(nccl::NcclApi::load().status());
  return cuda->device_count;
}

absl::StatusOr<std::shared_ptr<DeviceQueue>> start_device_queue(
    Device device, const std::shared_ptr<Engine>& engine,
    const std::shared_ptr<Allocator>& allocator) {
  FUNCOL_ASSIGN_OR_RETURN(nccl::Gpu * gpu, nccl::Gpu::get(device));
  FUNCOL_ASSIGN_OR_RETURN(const nccl::NcclApi* api, nccl::NcclApi::load());
  const nccl::Gpu::Scope scope(*gpu);
  FUNCOL_ASSIGN_OR_RETURN(CUstream stream, gpu->take_stream());
  const bool theirs = allocator != nullptr && allocator->serves(device);
  auto queue =
      std::make_shared<nccl::Queue>(*api, *gpu, stream, engine, theirs ? allocator : nullptr);
  if (absl::Status started = queue->start(); !started.ok()) {
    queue->shut_down();
    return started;
  }
  return queue;
}

}  // namespace funcol::detail
