#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/doorbell.h"
#include "base/duty_cycle.h"
#include "base/fork.h"
#include "diagnostics/flight_recorder.h"
#include "runtime/awaited_calls.h"
#include "runtime/op_queue.h"
#include "runtime/rank_error.h"
#include "runtime/wait_reporter.h"
#include "transport/backend.h"

namespace funcol::detail {

// Moves all of one rank's queues forward. Handing work to another thread costs far more than a
// small collective, so callers do the work: they post in `submit` and finish in `drive_until`. A
// progress thread looks in at intervals, and steps in only when work is pending and nobody is
// waiting.
//
// Whoever wins `driving_` owns the queues. Nobody blocks on it: a caller that loses leaves its call
// in the inbox. Outcomes are published after letting go, since that runs the user's code.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  static absl::StatusOr<std::shared_ptr<Engine>> start(std::unique_ptr<Backend> backend);
  explicit Engine(std::unique_ptr<Backend> backend);
  // Ends the progress thread, once all queues are idle for good.
  void shut_down();

  Backend& backend() const { return *backend_; }
  RankError& rank_error() { return rank_error_; }
  WaitReporter& waits() { return waits_; }
  FlightRecorder& recorder() { return recorder_; }
  bool inherited() const { return fork_guard_.inherited(); }

  void submit(OpQueue& queue, std::unique_ptr<Operation> operation);
  // Works and sleeps until `done`, or returns false after `limit`. Whatever makes `done` true,
  // other than the engine's own work, must be followed by `wake`. `awaited` is the call that the
  // program is waiting for, if it is.
  bool drive_until(absl::FunctionRef<bool()> done, absl::Duration limit,
                   const Completion* awaited = nullptr);
  // Does a bounded amount of work, if there is any and no other thread is at it. `awaited` is the
  // call that the program is polling, if it is.
  bool poll(const Completion* awaited);
  void wake() { bell_.ring(); }

  // For InlineCall. The first takes the queues if no call is pending, and `let_go` gives them up.
  bool take_if_idle() {
    if (driving_.exchange(true)) return false;
    if (active_.empty() && inbox_.load() == nullptr) return true;
    let_go();
    return false;
  }
  RankError::Epoch note_call();
  void adopt(OpQueue& queue, std::unique_ptr<Operation> operation, TransferState step);
  void let_go() {
    const bool pending = !active_.empty();
    driving_.store(false);
    wake();
    if (pending) unpark();
  }
  bool oversubscribed() const { return oversubscribed_; }

  // The program is being given `error`, and may end. Returns it.
  absl::Status tell(absl::Status error);
  // The calls so far, pending ones too. It waits for a turn at the queues.
  std::vector<CallRecord> calls();
  // For the process's exit. The first says whether the progress thread has calls to finish or to
  // publish. The second is empty if none is pending, or if the queues stay taken.
  bool in_progress() { return has_unattended_work() || progressing_.load(); }
  std::string describe_pending_call();

 private:
  class Driver;
  class Waiter;

  // These need `driving_`.
  void enqueue(OpQueue& queue, std::unique_ptr<Operation> operation);
  void note_queued();
  void empty_inbox();
  OpQueue::Turn step();
  // `awaited` is what this thread waits for, if anything, and `parked` is as WaitState::kParked.
  void watch(const Completion* awaited, bool parked = false);
  void find_awaited_queues(absl::Duration now, const Completion* awaited);
  void report_waits(absl::Duration now, bool parked);

  bool is_parked(const Completion* awaited, absl::Duration limit) const;
  void doze(absl::FunctionRef<bool()> done, absl::Duration limit, Waiter& waiter, bool parked);
  // Lets go of the queues first.
  void publish(std::unique_ptr<Operation> finished, Driver& driver);
  void record_new_failures();

  void run_progress_thread();
  bool has_unattended_work();
  void park();
  void unpark();

  std::unique_ptr<Backend> backend_;
  Doorbell& bell_;
  bool oversubscribed_;
  ForkGuard fork_guard_;
  RankError rank_error_;
  WaitReporter waits_;
  BlockedThreads blocked_;
  FlightRecorder recorder_;

  // These atomics are seq_cst, as the doorbells need, unless their use says otherwise.
  std::atomic<bool> driving_{false};
  // A stack through Operation::Queued::next, newest first.
  std::atomic<Operation*> inbox_{nullptr};
  // Threads in `drive_until` that may not hold `driving_`; the progress thread makes way for them.
  std::atomic<int> waiters_{0};
  std::atomic<bool> stopping_{false};
  // The progress thread has stepped in.
  std::atomic<bool> progressing_{false};
  // Written under `driving_` and relaxed: hints that spare the progress thread from taking it.
  std::atomic<uint64_t> submitted_{0};
  std::atomic<bool> busy_{false};

  // A mark of the one thread that has made calls, or `this` if several have. Relaxed: a thread that
  // is only now making its first call is as good as one that has yet to.
  std::atomic<const void*> sole_caller_{nullptr};

  std::vector<OpQueue*> active_;
  bool waits_posted_ = false;
  // Threads are blocked, and none of them needs the GPU.
  bool blocked_on_host_ = false;
  DutyCycle dependency_search_{absl::Microseconds(10)};
  uint64_t ended_at_watch_ = 0;
  size_t next_queue_ = 0;
  uint64_t turns_ = 0;
  absl::Duration next_watch_;

  // The progress thread sleeps on one between looks, and on the other while the rank is quiet.
  Doorbell tick_bell_;
  Doorbell park_bell_;
  std::thread progress_thread_;
};

}  // namespace funcol::detail
