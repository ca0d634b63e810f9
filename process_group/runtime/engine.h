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
#include "base/fork.h"
#include "diagnostics/flight_recorder.h"
#include "runtime/op_queue.h"
#include "runtime/rank_error.h"
#include "runtime/stall_monitor.h"
#include "transport/backend.h"

namespace funcol::detail {

// Moves all of one rank's queues forward. Handing work to another thread costs far more than a
// small collective, so callers do the work: they post in `submit` and finish in `drive_until`. A
// progress thread looks in at intervals, and steps in only when work is pending and nobody is
// waiting.
//
// Whoever wins `driving_` owns the queues. Nobody blocks on that flag: a caller that loses leaves
// its call in the inbox. Outcomes are published after letting go, since that runs the user's code.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  // The engine of a dry run takes no requests for its flight record.
  static absl::StatusOr<std::shared_ptr<Engine>> start(std::unique_ptr<Backend> backend,
                                                       bool dry_run);
  explicit Engine(std::unique_ptr<Backend> backend);
  // Ends the progress thread, once all queues are idle for good.
  void shut_down();

  Backend& backend() const { return *backend_; }
  ControlPlane& control() const { return control_; }
  PublishedState& published() const { return published_; }
  RankError& rank_error() { return rank_error_; }
  // Names this rank in `cause`, and publishes the result. The other ranks may have finished `init`,
  // and their first call would otherwise only find that this rank has left.
  absl::Status fail_start(const absl::Status& cause);
  StallMonitor& stalls() { return stalls_; }
  FlightRecorder& recorder() { return recorder_; }
  bool inherited() const { return fork_guard_.inherited(); }

  void submit(OpQueue& queue, std::unique_ptr<Operation> operation);
  // As `submit`, for an operation that nobody needs soon, so that its caller need neither drive nor
  // wake another thread. It keeps its place in the order. It is queued by the next thread that
  // calls, waits or polls, or else by the progress thread within a few milliseconds.
  void defer(OpQueue& queue, std::unique_ptr<Operation> operation);
  // Has the progress thread queue the deferred operations at its next look.
  void hurry();
  // Works and sleeps until `done`, or returns false after `limit`. Whatever makes `done` true,
  // other than the engine's own work, must be followed by `wake`. `awaited` is the call that the
  // program is waiting for, if any. Also returns false once `interrupted`, which may be null,
  // returns true; it is called after some sleeps, while this thread does not have the queues.
  bool drive_until(absl::FunctionRef<bool()> done, absl::Duration limit,
                   const Completion* awaited = nullptr,
                   const absl::FunctionRef<bool()>* interrupted = nullptr);
  // Does a bounded amount of work, if there is any and no other thread is driving. `awaited` is the
  // call that the program is polling, if any.
  bool poll(const Completion* awaited) { return take_turn(awaited, true); }
  void wake() { bell_.ring(); }

  // Only for the thread that has the queues. The operation has been weighed.
  void enqueue(OpQueue& queue, std::unique_ptr<Operation> operation);

  // For InlineCall. Takes the queues if no call is pending, and `let_go` gives them up.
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
    if (pending) park_bell_.ring();
  }
  bool oversubscribed() const { return oversubscribed_; }

  // The program is being given `error`, and may end. Returns `error`.
  absl::Status tell(absl::Status error);
  // The calls so far, pending calls too. Waits for a turn at the queues.
  std::vector<CallRecord> calls();
  // For the process's exit: whether the progress thread has calls to finish or to publish.
  bool in_progress() { return has_unattended_work(true) || progressing_.load(); }
  // Empty if no call is pending, or if the queues stay taken.
  std::string describe_pending_call();

 private:
  class Driver;
  class Waiter;

  // Returns whether the inbox was empty.
  bool leave_in_inbox(OpQueue& queue, std::unique_ptr<Operation> operation);

  // The next four functions need `driving_`.
  void note_queued();
  void empty_inbox();
  OpQueue::Turn step(bool admit_deferred);
  // As StallMonitor::watch.
  void watch(const Completion* awaited, bool parked = false);

  bool take_turn(const Completion* awaited, bool admit_deferred);
  bool is_parked(const Completion* awaited, absl::Duration limit) const;
  void doze(absl::FunctionRef<bool()> done, absl::Duration limit, Waiter& waiter, bool parked,
            bool admit_deferred);
  // Lets go of the queues first.
  void publish(std::unique_ptr<Operation> finished, Driver& driver);
  // Writes the flight record if the rank is being stopped, or a group has newly failed.
  void write_due_record();
  // As `write_due_record`, and answers other processes' requests. For the progress thread.
  void serve_recorder();
  // Lists the engine for exit_report.cc.
  void report_at_exit();

  void run_progress_thread();
  void pace_inbox();
  bool has_unattended_work(bool count_deferred);
  void park();

  std::unique_ptr<Backend> backend_;
  ControlPlane& control_;
  PublishedState& published_;
  Doorbell& bell_;
  bool oversubscribed_;
  ForkGuard fork_guard_;
  RankError rank_error_;
  StallMonitor stalls_;
  FlightRecorder recorder_;

  // The atomics below are seq_cst, as the doorbells need, unless their use says otherwise.
  std::atomic<bool> driving_{false};
  // A stack through Operation::Queued::next, newest first.
  std::atomic<Operation*> inbox_{nullptr};
  // The inbox may hold more than deferred operations, or those are due.
  std::atomic<bool> inbox_due_{false};
  // Threads in `drive_until` that may not hold `driving_`; the progress thread makes way for them.
  std::atomic<int> waiters_{0};
  std::atomic<bool> stopping_{false};
  // The progress thread has stepped in.
  std::atomic<bool> progressing_{false};
  // Written under `driving_` and relaxed: hints, so that the progress thread need not drive.
  std::atomic<uint64_t> submitted_{0};
  std::atomic<bool> busy_{false};

  // A mark of the only thread that has made calls, or `this` if several have. Relaxed: a thread
  // that is only now making its first call counts as a thread that has made none.
  std::atomic<const void*> sole_caller_{nullptr};

  std::vector<OpQueue*> active_;
  size_t next_queue_ = 0;
  uint64_t turns_ = 0;

  // The progress thread sleeps on `tick_bell_` between looks, and on `park_bell_` while the rank is
  // quiet.
  Doorbell tick_bell_;
  Doorbell park_bell_;
  // Only the progress thread uses this: when it next queues deferred operations.
  absl::Duration next_admission_;
  std::thread progress_thread_;
};

}  // namespace funcol::detail
