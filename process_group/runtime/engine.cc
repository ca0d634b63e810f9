#include "runtime/engine.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/backoff.h"
#include "base/caller.h"
#include "base/deadline.h"
#include "base/status.h"
#include "base/thread.h"
#include "diagnostics/stop_signals.h"
#include "runtime/callback_scope.h"
#include "runtime/device_queue.h"
#include "runtime/uncollected_errors.h"

namespace funcol::detail {
namespace {

// How often the progress thread looks in, and after how many quiet looks it waits to be woken.
constexpr absl::Duration kTick = absl::Microseconds(500);
constexpr int kQuietTicks = 40;
// Deaths and deadlines ring no bell, so sleep is cut this short to look for them.
constexpr absl::Duration kLongestSleep = absl::Milliseconds(10);
// The progress thread queues deferred operations at most this often. Between hosts, checking a
// batch takes a few hundred microseconds of several threads.
constexpr absl::Duration kAdmissionInterval = absl::Milliseconds(2);
constexpr absl::Duration kInterruptionInterval = absl::Milliseconds(20);
constexpr uint64_t kTurnsPerWatch = 16;
// A quiet rank looks this often for a reason to write its flight record.
constexpr absl::Duration kLongestPark = absl::Milliseconds(100);

}  // namespace

// A claim on `driving_`.
class Engine::Driver {
 public:
  explicit Driver(Engine& engine) : engine_(engine) {}
  // A thread may have gone to sleep on finding the engine taken.
  ~Driver() {
    if (let_go()) engine_.wake();
  }

  bool take() {
    if (!held_) held_ = !engine_.driving_.load() && !engine_.driving_.exchange(true);
    return held_;
  }
  bool let_go() {
    if (held_) engine_.driving_.store(false);
    return std::exchange(held_, false);
  }

 private:
  Engine& engine_;
  bool held_ = false;
};

// A thread's place among `waiters_`, and among the blocked threads once it has slept.
class Engine::Waiter {
 public:
  Waiter(Engine& engine, const Completion* awaited) : engine_(engine), awaited_(awaited) {}
  ~Waiter() {
    leave();
    if (blocked_) engine_.stalls_.remove_blocked_thread(Awaited::of(*awaited_));
  }

  void block() {
    if (awaited_ == nullptr || blocked_) return;
    engine_.stalls_.add_blocked_thread(Awaited::of(*awaited_));
    blocked_ = true;
  }
  void enter() {
    if (!std::exchange(counted_, true)) engine_.waiters_.fetch_add(1);
  }
  void leave() {
    if (!std::exchange(counted_, false)) return;
    engine_.waiters_.fetch_sub(1);
    engine_.park_bell_.ring();
  }

 private:
  Engine& engine_;
  const Completion* awaited_;
  bool counted_ = false;
  bool blocked_ = false;
};

absl::StatusOr<std::shared_ptr<Engine>> Engine::start(std::unique_ptr<Backend> backend,
                                                      bool dry_run) {
  auto engine = std::make_shared<Engine>(std::move(backend));
  if (!dry_run) engine->recorder_.accept_requests();
  absl::StatusOr<std::thread> thread =
      start_background_thread("funcol-progress", [engine] { engine->run_progress_thread(); });
  if (!thread.ok()) return engine->fail_start(thread.status());
  engine->progress_thread_ = *std::move(thread);
  engine->report_at_exit();
  return engine;
}

absl::Status Engine::fail_start(const absl::Status& cause) {
  absl::Status error = cannot_start(backend_->rank(), cause);
  rank_error_.publish(error, monotonic_now());
  return error;
}

Engine::Engine(std::unique_ptr<Backend> backend)
    : backend_(std::move(backend)),
      control_(backend_->control()),
      published_(control_.own()),
      bell_(backend_->doorbell()),
      oversubscribed_(backend_->oversubscribed()),
      rank_error_(control_, backend_->rank()),
      stalls_(published_),
      recorder_(backend_->world_id(), backend_->rank(), backend_->size()) {}

void Engine::shut_down() {
  write_due_record();
  recorder_.close_requests();
  stopping_.store(true);
  tick_bell_.ring();
  park_bell_.ring();
  wake();
  // A continuation on the progress thread may have held the last handle.
  if (progress_thread_.get_id() == std::this_thread::get_id()) {
    progress_thread_.detach();
  } else {
    progress_thread_.join();
  }
}

void Engine::submit(OpQueue& queue, std::unique_ptr<Operation> operation) {
  queue.weigh(*operation);
  operation->queued.epoch = note_call();
  if (Driver driver(*this); driver.take()) {
    empty_inbox();
    enqueue(queue, std::move(operation));
  } else {
    leave_in_inbox(queue, std::move(operation));
    inbox_due_.store(true);
    wake();
  }
  park_bell_.ring();
}

void Engine::defer(OpQueue& queue, std::unique_ptr<Operation> operation) {
  thread_local QuickClock clock;
  queue.weigh(*operation);
  operation->queued.epoch = note_call();
  operation->queued.progress.called_ns = clock.now();
  if (!leave_in_inbox(queue, std::move(operation))) return;
  // A thread that went to sleep with the inbox empty may sleep for too long.
  wake();
  park_bell_.ring();
}

void Engine::hurry() {
  inbox_due_.store(true);
  wake();
}

bool Engine::leave_in_inbox(OpQueue& queue, std::unique_ptr<Operation> operation) {
  Operation* added = operation.release();
  added->queued.queue = &queue;
  Operation* newest = inbox_.load();
  do {
    added->queued.next = newest;
  } while (!inbox_.compare_exchange_weak(newest, added));
  return newest == nullptr;
}

void Engine::adopt(OpQueue& queue, std::unique_ptr<Operation> operation, TransferState step) {
  active_.push_back(&queue);
  note_queued();
  queue.weigh(*operation);
  queue.adopt(std::move(operation), step);
}

RankError::Epoch Engine::note_call() {
  const void* caller = OnBehalfOf::current_caller();
  const void* known = sole_caller_.load(std::memory_order_relaxed);
  if (known != caller && known != this &&
      (known != nullptr ||
       !sole_caller_.compare_exchange_strong(known, caller, std::memory_order_relaxed))) {
    sole_caller_.store(this, std::memory_order_relaxed);
  }
  return rank_error_.epoch();
}

bool Engine::is_parked(const Completion* awaited, absl::Duration limit) const {
  return awaited != nullptr && limit == absl::InfiniteDuration() &&
         sole_caller_.load(std::memory_order_relaxed) == OnBehalfOf::current_caller() &&
         (awaited->launch() == nullptr || awaited->launch()->awaits_ranks());
}

bool Engine::drive_until(absl::FunctionRef<bool()> done, absl::Duration limit,
                         const Completion* awaited, const absl::FunctionRef<bool()>* interrupted) {
  std::optional<Deadline> deadline;
  std::optional<Deadline> next_question;
  if (limit != absl::InfiniteDuration()) deadline.emplace(limit);
  Backoff backoff(oversubscribed_);
  Waiter waiter(*this, awaited);
  Driver driver(*this);
  while (!done()) {
    OpQueue::Turn turn;
    if (driver.take()) {
      turn = step(true);
    } else {
      waiter.enter();
    }
    if (turn.finished) {
      // A continuation may be slow, and then the progress thread has to carry on.
      waiter.leave();
      publish(std::move(turn.finished), driver);
    }
    if (deadline && deadline->passed()) {
      if (driver.take()) watch(awaited);
      return done();
    }
    if (!turn.advanced && backoff.has_spun()) backend_->note_spin();
    if (turn.advanced) {
      backoff.reset();
    } else if (!backoff.linger()) {
      waiter.enter();
      driver.let_go();
      doze(done, deadline ? deadline->remaining() : limit, waiter, is_parked(awaited, limit), true);
      if (interrupted == nullptr || (next_question && !next_question->passed())) continue;
      if (next_question && (*interrupted)()) return false;
      next_question.emplace(kInterruptionInterval);
    }
  }
  return true;
}

void Engine::enqueue(OpQueue& queue, std::unique_ptr<Operation> operation) {
  if (queue.idle()) active_.push_back(&queue);
  queue.push(std::move(operation));
  note_queued();
}

void Engine::note_queued() {
  submitted_.store(submitted_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  busy_.store(true, std::memory_order_relaxed);
}

void Engine::empty_inbox() {
  if (inbox_.load() == nullptr) return;
  inbox_due_.store(false);
  Operation* oldest = nullptr;
  for (Operation* newest = inbox_.exchange(nullptr); newest != nullptr;) {
    Operation* older = std::exchange(newest->queued.next, oldest);
    oldest = std::exchange(newest, older);
  }
  while (oldest != nullptr) {
    std::unique_ptr<Operation> operation(oldest);
    oldest = std::exchange(operation->queued.next, nullptr);
    OpQueue& queue = *operation->queued.queue;
    enqueue(queue, std::move(operation));
  }
}

// Queues take turns, so that a long call holds up no other group.
OpQueue::Turn Engine::step(bool admit_deferred) {
  if (admit_deferred || inbox_due_.load()) empty_inbox();
  for (size_t tried = 0; tried < active_.size(); ++tried) {
    if (next_queue_ >= active_.size()) next_queue_ = 0;
    OpQueue& queue = *active_[next_queue_];
    OpQueue::Turn turn = queue.step();
    if (queue.idle()) {
      active_.erase(active_.begin() + static_cast<ptrdiff_t>(next_queue_));
      busy_.store(!active_.empty(), std::memory_order_relaxed);
    } else {
      ++next_queue_;
    }
    if (turn.advanced) {
      stalls_.note_progress();
      // A busy rank never sleeps, and must still notice that another of its queues is stuck.
      if (active_.size() > (turn.finished ? 0 : 1) && ++turns_ % kTurnsPerWatch == 0) {
        watch(nullptr);
      }
      return turn;
    }
  }
  return {};
}

void Engine::watch(const Completion* awaited, bool parked) {
  stalls_.watch(active_, recorder_.finished(), awaited, parked);
}

bool Engine::take_turn(const Completion* awaited, bool admit_deferred) {
  Driver driver(*this);
  if (!driver.take()) return false;
  OpQueue::Turn turn = step(admit_deferred);
  if (!turn.advanced) watch(awaited);
  if (turn.finished) publish(std::move(turn.finished), driver);
  return turn.advanced;
}

// Sleeps, unless a last look after arming the doorbell finds something to do.
void Engine::doze(absl::FunctionRef<bool()> done, absl::Duration limit, Waiter& waiter, bool parked,
                  bool admit_deferred) {
  waiter.block();
  const uint32_t ticket = bell_.arm();
  if (Driver driver(*this); driver.take()) {
    watch(nullptr, parked);
    OpQueue::Turn turn = step(admit_deferred);
    if (turn.finished) {
      waiter.leave();
      publish(std::move(turn.finished), driver);
    }
    if (turn.advanced || !backend_->prepare_to_sleep()) return;
    // With nothing to do there is nobody to wake, and two sleepers would wake each other for ever.
    driver.let_go();
  }
  const absl::Duration longest = inbox_.load() == nullptr ? kLongestSleep : kAdmissionInterval;
  if (!done()) bell_.sleep(ticket, std::min(limit, longest));
}

void Engine::publish(std::unique_ptr<Operation> finished, Driver& driver) {
  driver.let_go();
  Completion* completion = finished->queued.completion;
  absl::Status outcome = std::move(finished->queued.outcome);
  const CallbackScope scope;
  const ErrorHandle passed_on(completion != nullptr ? outcome : absl::OkStatus());
  if (completion == nullptr) finished->conclude(outcome);
  // First, so that whoever sees the outcome finds the inputs released.
  finished.reset();
  if (completion != nullptr) completion->finish(std::move(outcome));
  wake();
}

absl::Status Engine::tell(absl::Status error) {
  if (error.ok() || inherited()) return error;
  rank_error_.acknowledge(error);
  write_due_record();
  return error;
}

std::vector<CallRecord> Engine::calls() {
  Driver driver(*this);
  for (const Deadline patience(kLongestSleep); !driver.take();) {
    // A stop signal may be holding the thread that has the queues.
    if (patience.passed()) resume_held_thread_until([&] { return driver.take(); });
    absl::SleepFor(absl::Microseconds(50));
  }
  empty_inbox();
  std::vector<CallRecord> records = recorder_.finished_calls();
  for (const OpQueue* queue : active_) queue->record_pending(records);
  return records;
}

std::string Engine::describe_pending_call() {
  // A signal's handler may have called `exit` on the very thread that has the queues.
  const Deadline deadline(absl::Milliseconds(100));
  Driver driver(*this);
  while (!driver.take()) {
    if (deadline.passed()) return {};
    absl::SleepFor(absl::Microseconds(50));
  }
  empty_inbox();
  for (const OpQueue* queue : active_) {
    if (std::string call = queue->describe_pending_call(); !call.empty()) return call;
  }
  return {};
}

void Engine::write_due_record() {
  recorder_.write_if_stopping([this] { return !rank_error_.current().ok(); },
                              [this] { return calls(); });
  const uint64_t failures = control_.failures() + rank_error_.failures();
  if (!recorder_.is_behind(failures)) return;
  recorder_.write_for_failure(failures, rank_error_.last_cause(), [this] { return calls(); });
}

void Engine::serve_recorder() {
  write_due_record();
  recorder_.answer_request([this] { return calls(); });
}

void Engine::run_progress_thread() {
  const auto relieved = [this] { return stopping_.load() || !has_unattended_work(false); };
  uint64_t seen = 0;
  int quiet_ticks = 0;
  while (true) {
    const uint32_t ticket = tick_bell_.arm();
    if (stopping_.load()) return;
    tick_bell_.sleep(ticket, kTick);
    serve_recorder();
    pace_inbox();

    // A caller that is in the middle of a wait holds `driving_`, or counts among the waiters.
    Backoff backoff(/*oversubscribed=*/true);
    while (!relieved() && !driving_.load()) {
      progressing_.store(true);
      serve_recorder();
      if (take_turn(nullptr, false)) {
        backoff.reset();
      } else if (!backoff.linger()) {
        Waiter uncounted(*this, nullptr);
        doze(relieved, kLongestSleep, uncounted, false, false);
      }
      pace_inbox();
    }

    progressing_.store(false);

    const uint64_t submitted = submitted_.load(std::memory_order_relaxed);
    quiet_ticks = submitted == std::exchange(seen, submitted) ? quiet_ticks + 1 : 0;
    if (quiet_ticks >= kQuietTicks) {
      park();
      quiet_ticks = kQuietTicks;
    }
  }
}

void Engine::pace_inbox() {
  if (inbox_.load() == nullptr) return;
  const absl::Duration now = monotonic_now();
  if (now < next_admission_) return;
  next_admission_ = now + kAdmissionInterval;
  inbox_due_.store(true);
}

bool Engine::has_unattended_work(bool count_deferred) {
  return waiters_.load() == 0 &&
         (busy_.load(std::memory_order_relaxed) ||
          (inbox_.load() != nullptr && (count_deferred || inbox_due_.load())));
}

void Engine::park() {
  const uint32_t ticket = park_bell_.arm();
  // Finding `driving_` free acquires the last driver's `busy_`; a later driver that adds work
  // rings.
  if (driving_.load() || has_unattended_work(true) || stopping_.load()) return;
  park_bell_.sleep(ticket, kLongestPark);
}

}  // namespace funcol::detail
