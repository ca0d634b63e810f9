#include "scheduler.h"

#include <chrono>
#include <condition_variable>
#include <thread>

#include "deadlock.h"

namespace funcol::simulator {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// Long enough for the host to enqueue several calls first, and short enough not to slow tests.
constexpr int kLongestDelayUs = 200;
constexpr milliseconds kStall{20};
constexpr size_t kMostRetiredLanes = 64;

struct Waiter {
  int device;
  std::string_view call;
  const std::function<bool()>& ready;
  const std::function<void(Awaited&)>& list_awaited;
  std::condition_variable wake = {};
};

struct Scheduler {
  std::vector<StreamPtr> busy;
  std::vector<Waiter*> waiters;
  Clock host;
  size_t lanes = 0;
  std::vector<Moment> retired_lanes;
  int callbacks = 0;
  bool started = false;
  // Whether anything has changed since the executor last found nothing to do.
  bool changed = false;
  bool hurried = false;
  bool delaying = false;
  std::condition_variable wake_executor;
  std::condition_variable quiet;
  std::string last_deadlock;
};

Scheduler& scheduler() { return forever<Scheduler>(); }

// Reusing lanes keeps clocks short, and loses nothing once the host has seen a lane's last tick.
Moment take_lane() {
  std::vector<Moment>& retired = scheduler().retired_lanes;
  auto lane = std::ranges::find_if(retired, [](Moment last) { return host_clock().covers(last); });
  if (lane == retired.end() && retired.size() > kMostRetiredLanes) lane = retired.begin();
  if (lane == retired.end()) return {scheduler().lanes++, 0};
  const Moment last = *lane;
  retired.erase(lane);
  return last;
}

class SimpleTask : public Task {
 public:
  explicit SimpleTask(std::function<void(const Op&)> run) : run_(std::move(run)) {}
  Progress advance(const Op& op) override {
    run_(op);
    return Progress::kDone;
  }

 private:
  std::function<void(const Op&)> run_;
};

bool all_done(const std::vector<OpPtr>& ops) {
  return std::ranges::all_of(ops, [](const OpPtr& op) { return op->done; });
}

void wake_ready_threads() {
  for (Waiter* waiter : scheduler().waiters) {
    if (waiter->ready()) waiter->wake.notify_one();
  }
}

Progress advance(Op& op) {
  if (device_at(op.device).faulted) return Progress::kDone;
  if (!all_done(op.after)) return Progress::kStuck;
  if (!op.task) return Progress::kDone;
  this_thread().call = op.name;
  try {
    return op.task->advance(op);
  } catch (const Refusal&) {
    return Progress::kDone;
  }
}

void retire_head(Stream& stream) {
  Op& op = *stream.queue.front();
  op.done = true;
  op.stream = nullptr;
  op.after.clear();
  op.task.reset();
  stream.queue.pop_front();
  std::erase_if(scheduler().busy, [](const StreamPtr& busy) { return busy->queue.empty(); });
}

bool advance_any_stream() {
  shuffle(scheduler().busy);
  for (const StreamPtr& stream : scheduler().busy) {
    const Progress progress = advance(*stream->queue.front());
    if (progress == Progress::kDone) retire_head(*stream);
    if (progress != Progress::kStuck) return true;
  }
  return false;
}

std::vector<BlockedThread> blocked_threads() {
  std::vector<BlockedThread> threads;
  for (const Waiter* waiter : scheduler().waiters) {
    threads.push_back({waiter->device, waiter->call, {}});
    waiter->list_awaited(threads.back().awaited);
  }
  return threads;
}

void report_deadlock(const std::vector<BlockedThread>& threads) {
  if (machine().modes.hang_like_hardware) return;
  const std::string cycle = find_wait_cycle(scheduler().busy, threads);
  this_thread().call = "deadlock";
  if (!cycle.empty() && scheduler().last_deadlock.empty()) violation(Rule::kDeadlock, cycle);
  scheduler().last_deadlock = cycle;
}

void wait_for_change(std::unique_lock<std::mutex>& lock) {
  Scheduler& state = scheduler();
  state.changed = false;
  state.hurried = false;
  state.quiet.notify_all();
  const auto changed = [&] { return state.changed; };
  if (state.wake_executor.wait_for(lock, kStall, changed)) return;
  report_deadlock({});
  if (state.wake_executor.wait_for(lock, milliseconds(machine().deadlock_ms), changed)) return;
  report_deadlock(blocked_threads());
  state.wake_executor.wait(lock, changed);
}

void delay(std::unique_lock<std::mutex>& lock) {
  Scheduler& state = scheduler();
  state.delaying = true;
  state.wake_executor.wait_for(lock, microseconds(random_below(kLongestDelayUs)),
                               [&] { return state.hurried || !state.waiters.empty(); });
  state.delaying = false;
}

[[noreturn]] void run_executor() {
  std::unique_lock lock(machine().mutex);
  for (;;) {
    delay(lock);
    while (advance_any_stream()) {
      scheduler().last_deadlock.clear();
      wake_ready_threads();
      lock.unlock();
      lock.lock();
    }
    wait_for_change(lock);
  }
}

}  // namespace

Clock& host_clock() { return scheduler().host; }

void Awaited::add(const OpPtr& op) {
  if (op && !op->done) streams.push_back(op->stream);
}

Stream::Stream(int device_index, bool is_blocking)
    : device(device_index), blocking(is_blocking), last_moment(take_lane()) {}

Stream::~Stream() { scheduler().retired_lanes.push_back(last_moment); }

Work simple_work(std::function<void(const Op&)> run) {
  return {this_thread().call,
          [run = std::move(run)](const OpPtr&) { return std::make_unique<SimpleTask>(run); }};
}

OpPtr submit(const StreamPtr& stream, const Work& work, std::vector<OpPtr> after) {
  auto op = std::make_shared<Op>();
  op->name = work.name;
  op->device = stream->device;
  op->stream = stream.get();
  op->after = std::move(after);
  if (work.make_task) {
    op->task = work.make_task(op);
    ++stream->last_moment.tick;
  }
  std::erase(op->after, nullptr);
  op->moment = stream->last_moment;
  op->clock = host_clock();
  op->clock.include(op->moment);
  if (stream->tail) op->clock.include(stream->tail->clock);
  for (const OpPtr& earlier : op->after) op->clock.include(earlier->clock);
  if (stream->queue.empty()) scheduler().busy.push_back(stream);
  stream->queue.push_back(op);
  stream->tail = op;
  note_change();
  return op;
}

std::vector<OpPtr> unfinished_work(int device) {
  std::vector<OpPtr> tails;
  for (const StreamPtr& stream : scheduler().busy) {
    if (stream->device == device) tails.push_back(stream->tail);
  }
  return tails;
}

void note_change() {
  Scheduler& state = scheduler();
  if (!state.started) std::thread(run_executor).detach();
  state.started = true;
  state.changed = true;
  if (!state.delaying) state.wake_executor.notify_one();
  wake_ready_threads();
}

void hurry() {
  if (!scheduler().changed) return;
  scheduler().hurried = true;
  scheduler().wake_executor.notify_one();
}

void block(int device, const std::function<bool()>& ready,
           const std::function<void(Awaited&)>& list_awaited) {
  if (ready()) return;
  note_change();
  hurry();
  Waiter waiter{device, this_thread().call, ready, list_awaited};
  scheduler().waiters.push_back(&waiter);
  std::unique_lock lock(machine().mutex, std::adopt_lock);
  waiter.wake.wait(lock, ready);
  lock.release();
  std::erase(scheduler().waiters, &waiter);
}

void synchronize(int device, const std::vector<OpPtr>& ops) {
  block(
      device, [&] { return all_done(ops); },
      [&](Awaited& awaited) {
        for (const OpPtr& op : ops) awaited.add(op);
      });
  for (const OpPtr& op : ops) host_clock().include(op->clock);
}

void settle() {
  note_change();
  hurry();
  Scheduler& state = scheduler();
  std::unique_lock lock(machine().mutex, std::adopt_lock);
  state.quiet.wait_for(lock, milliseconds(machine().deadlock_ms),
                       [&] { return !state.changed && state.callbacks == 0; });
  lock.release();
}

std::shared_ptr<const bool> start_callback(void (*function)(void*), void* argument) {
  auto returned = std::make_shared<bool>(false);
  ++scheduler().callbacks;
  std::thread([=] {
    this_thread().in_callback = true;
    function(argument);
    const std::lock_guard lock(machine().mutex);
    *returned = true;
    --scheduler().callbacks;
    note_change();
  }).detach();
  return returned;
}

}  // namespace funcol::simulator
