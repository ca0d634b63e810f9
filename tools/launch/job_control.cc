#include "launch/job_control.h"

#include <absl/functional/function_ref.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "base/deadline.h"
#include "launch/messages.h"
#include "launch/signal_forwarding.h"

namespace funcol::tools {
namespace {

using detail::FileDescriptor;

// After a rank fails, how long the rest have to report their own errors; and then again from
// SIGTERM to SIGKILL.
constexpr absl::Duration kFailureGrace = absl::Seconds(2);
// For a process that normally ends just after its rank, such as the `tee` of a wrapper script.
constexpr absl::Duration kStragglerGrace = absl::Milliseconds(500);

class JobControl {
 public:
  JobControl(Supervisor& supervisor, const LaunchOptions& options, FileDescriptor socket)
      : supervisor_(supervisor), options_(options), socket_(std::move(socket)) {}

  void run(const rlimit& open_files, std::vector<OutputPipes> outputs) {
    const std::optional<Order> order = receive_message<Order>(socket_.get());
    if (!order) return;
    if (order->signal != 0) {
      report({.kind = Report::Kind::kCannotSpawn, .rank = 0, .error_number = EINTR});
      report({.kind = Report::Kind::kAllEnded});
      return;
    }
    const std::optional<Report> failure =
        start_ranks(supervisor_, options_, open_files, order->share, std::move(outputs));
    if (failure) report(*failure);
    // The ranks stay in the launcher's process group, where the terminal reaches them. Leaving the
    // group lets the supervisor outlive a SIGKILL to all of its members.
    setsid();
    if (!failure) watch_ranks();
    report({.kind = end_descendants() ? Report::Kind::kAllEnded : Report::Kind::kSomeWouldNotEnd});
  }

 private:
  void watch_ranks() {
    supervisor_.on_exit([this](const RankExit& exit) {
      if (exit.ok()) return;
      a_rank_failed_ = true;
      report({.kind = Report::Kind::kRankFailed, .exit = exit});
    });
    const auto ranks_done = [this] { return !supervisor_.has_running_ranks() || stopping_; };
    wait_until([&] { return ranks_done() || a_rank_failed_; }, absl::InfiniteDuration());
    wait_until(ranks_done, kFailureGrace);
    // A wrapper script may die of a stop signal while the program behind it is still saving.
    if (!supervisor_.has_running_ranks()) wait_until([this] { return stopping_; }, kStragglerGrace);
    if (stopping_) wait_for_all(options_.stop_grace);
    // Ranks that ignored the stop signal have had their chance, and their deaths are failures.
    if (stopping_) kill_now_ = true;
    if (!kill_now_) supervisor_.on_exit(nullptr);
  }

  bool end_descendants() {
    supervisor_.wait(detail::Deadline(absl::ZeroDuration()));
    if (supervisor_.has_children() && !kill_now_) {
      supervisor_.signal_all(SIGTERM);
      wait_for_all(kFailureGrace);
    }
    return supervisor_.kill_all();
  }

  // Also returns when no child is left, or when only SIGKILL is left to try.
  void wait_until(absl::FunctionRef<bool()> done, absl::Duration limit) {
    const detail::Deadline deadline(limit);
    while (supervisor_.has_children() && !kill_now_ && !done() && !deadline.passed()) {
      if (supervisor_.wait(deadline, socket_.get())) obey_launcher();
    }
  }

  void wait_for_all(absl::Duration limit) {
    wait_until([] { return false; }, limit);
  }

  void obey_launcher() {
    const std::optional<Order> order = receive_message<Order>(socket_.get());
    if (!order) {
      socket_ = {};
      kill_now_ = true;
    } else if (order->other_node_failed) {
      a_rank_failed_ = true;
    } else if (!is_stop_signal(order->signal)) {
      supervisor_.signal_ranks(order->signal);
    } else {
      if (stopping_ && order->signal == SIGINT) kill_now_ = true;
      stopping_ = true;
      supervisor_.signal_all(order->signal, order->from_terminal ? launchers_group_ : -1);
    }
  }

  void report(const Report& report) const { send_message(socket_.get(), report); }

  Supervisor& supervisor_;
  const LaunchOptions& options_;
  FileDescriptor socket_;
  const pid_t launchers_group_ = getpgrp();
  bool a_rank_failed_ = false;
  // A stop signal has been passed on.
  bool stopping_ = false;
  // The launcher has died, the user has pressed Ctrl-C again, or the grace has run out.
  bool kill_now_ = false;
};

}  // namespace

void control_job(Supervisor& supervisor, const LaunchOptions& options, const rlimit& open_files,
                 JobEnds ends) {
  // With a name of its own, the supervisor survives a `killall -9 funcol` and can clean up.
  prctl(PR_SET_NAME, "funcol-job");
  JobControl(supervisor, options, std::move(ends.socket)).run(open_files, std::move(ends.pipes));
}

}  // namespace funcol::tools
