#include "launch/job_control.h"

#include <absl/functional/function_ref.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <map>
#include <utility>

#include "base/cgroup.h"
#include "base/deadline.h"
#include "launch/messages.h"
#include "launch/orphans.h"
#include "launch/running_ranks.h"
#include "launch/signal_forwarding.h"

namespace funcol::tools {
namespace {

using detail::FileDescriptor;

// After a rank fails, how long the rest have to report their own errors; and then again from
// SIGTERM to SIGKILL.
constexpr absl::Duration kFailureGrace = absl::Seconds(2);
// For a process that normally ends just after its rank, such as the `tee` of a wrapper script.
constexpr absl::Duration kStragglerGrace = absl::Milliseconds(500);
// A signal to the whole process group may end a rank before the launcher has passed the signal on.
constexpr absl::Duration kRestartPause = absl::Milliseconds(100);

class JobControl {
 public:
  JobControl(Supervisor& supervisor, const LaunchOptions& options, const rlimit& open_files,
             FileDescriptor socket)
      : supervisor_(supervisor),
        options_(options),
        open_files_(open_files),
        socket_(std::move(socket)) {}

  void run(std::vector<OutputPipes> outputs) {
    const std::optional<Order> order = receive_message<Order>(socket_.get());
    if (!order) return;
    if (order->signal != 0) {
      report({.kind = Report::Kind::kCannotSpawn, .rank = 0, .error_number = EINTR});
      report({.kind = Report::Kind::kAllEnded});
      return;
    }
    share_ = order->share;
    bool started = true;
    for (int local = 0; started && local < options_.ranks; ++local) {
      started = start(share_.first_rank + local, std::move(outputs[local]));
    }
    outputs.clear();
    // The ranks stay in the launcher's process group, where the terminal reaches them. Leaving the
    // group lets the supervisor outlive a SIGKILL to all of its members. A restarted rank can
    // join that group only from the same session.
    if (options_.max_restarts > 0) {
      setpgid(0, 0);
    } else {
      setsid();
    }
    if (started) watch_ranks();
    report({.kind = end_descendants() ? Report::Kind::kAllEnded : Report::Kind::kSomeWouldNotEnd});
  }

 private:
  bool start(int rank, OutputPipes output) {
    const std::optional<Report> failure =
        start_rank(supervisor_, options_, open_files_, share_,
                   {rank, restarts_[rank], std::move(output), launchers_group_,
                    cores_[rank - share_.first_rank]});
    if (failure) report(*failure);
    return !failure;
  }

  void watch_ranks() {
    supervisor_.on_exit([this](const RankExit& exit) { note_exit(exit); });
    const auto ranks_done = [this] { return !supervisor_.has_running_ranks() || stopping_; };
    while (!ranks_done() || !to_restart_.empty()) {
      wait_until([&] { return ranks_done() || a_rank_failed_ || !to_restart_.empty(); },
                 absl::InfiniteDuration());
      if (!to_restart_.empty()) restart_ranks();
      if (a_rank_failed_ || kill_now_) break;
    }
    wait_until(ranks_done, kFailureGrace);
    // A wrapper script may die of a stop signal while the program behind it is still saving.
    if (!supervisor_.has_running_ranks()) wait_until([this] { return stopping_; }, kStragglerGrace);
    if (stopping_) wait_for_all(options_.stop_grace);
    // Ranks that ignored the stop signal have had their chance, and their deaths are failures.
    if (stopping_) kill_now_ = true;
    if (!kill_now_) supervisor_.on_exit(nullptr);
  }

  bool job_is_ending() const { return a_rank_failed_ || stopping_ || kill_now_; }
  // Once any rank has ended for good, there can be no full world again.
  bool may_restart() const { return !job_is_ending() && exited_rank_ < 0; }

  void note_exit(const RankExit& exit) {
    if (exit.ok()) {
      note_end_for_good(exit.rank);
    } else if (may_restart() && restarts_[exit.rank] < options_.max_restarts) {
      to_restart_.push_back(exit);
    } else {
      if (may_restart()) explain_no_restart(exit);
      to_restart_.push_back(exit);
      give_up_restarts();
    }
  }

  void note_end_for_good(int rank) {
    if (exited_rank_ >= 0) return;
    exited_rank_ = rank;
    report({.kind = Report::Kind::kFirstExit, .rank = rank});
  }

  void explain_no_restart(const RankExit& exit) const {
    if (options_.max_restarts == 0 || job_is_ending()) return;
    report({.kind = Report::Kind::kNotRestarted, .rank = exited_rank_, .exit = exit});
  }

  void give_up_restarts() {
    for (const RankExit& exit : std::exchange(to_restart_, {})) {
      if (exited_rank_ >= 0) explain_no_restart(exit);
      a_rank_failed_ = true;
      report({.kind = Report::Kind::kRankFailed, .exit = exit});
      note_end_for_good(exit.rank);
    }
  }

  // Ranks that fail meanwhile are left for the next call.
  void restart_ranks() {
    Orphans orphans{share_.node_id()};
    for (const RankExit& exit : to_restart_) orphans.ranks.insert(std::to_string(exit.rank));
    const size_t ranks = to_restart_.size();
    listen_for(kRestartPause);
    orphans.spared = supervisor_.rank_processes();
    if (may_restart() && orphans.exist()) listen_for(kStragglerGrace);
    if (may_restart()) orphans.kill_all();
    listen_for(absl::ZeroDuration());
    for (size_t done = 0; done < ranks && may_restart(); ++done) {
      if (restart(to_restart_.front())) {
        to_restart_.erase(to_restart_.begin());
      } else {
        a_rank_failed_ = true;
      }
    }
    if (!may_restart()) give_up_restarts();
  }

  // The rank gets new pipes, so that its first line cannot continue the failed process's last.
  bool restart(const RankExit& exit) {
    OutputPipes read_ends;
    OutputPipes write_ends;
    std::vector<int> passed;
    if (options_.output != RankOutput::kInherit) {
      if (!open_output_pipes(read_ends, write_ends)) {
        report({Report::Kind::kCannotSpawn, exit.rank, errno});
        return false;
      }
      passed = {read_ends.out.get(), read_ends.err.get()};
    }
    const Report news{
        .kind = Report::Kind::kRestarting, .exit = exit, .restarts = ++restarts_[exit.rank]};
    const detail::Deadline never(absl::InfiniteDuration());
    return detail::send_packet(socket_.get(), &news, sizeof news, passed, never).ok() &&
           start(exit.rank, std::move(write_ends));
  }

  // Reaps and obeys, also while there is no child. Returns early if restarts are ruled out.
  void listen_for(absl::Duration limit) {
    const detail::Deadline deadline(limit);
    do {
      if (supervisor_.wait(deadline, socket_.get())) obey_launcher();
    } while (may_restart() && !deadline.passed());
  }

  bool end_descendants() {
    supervisor_.wait(detail::Deadline(absl::ZeroDuration()));
    if (supervisor_.has_children() && !kill_now_) {
      if (a_rank_failed_) save_records();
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
    } else if (order->exited_rank >= 0) {
      if (exited_rank_ < 0) exited_rank_ = order->exited_rank;
    } else if (!is_stop_signal(order->signal)) {
      supervisor_.signal_ranks(order->signal);
    } else {
      if (stopping_ && order->signal == SIGINT) kill_now_ = true;
      if (!std::exchange(stopping_, true)) save_records();
      supervisor_.signal_all(order->signal, order->from_terminal ? launchers_group_ : -1);
    }
  }

  // Comes before any signal, so that the records show the job before its ranks lose each other.
  void save_records() const {
    if (const std::optional<SavedRecords> records = save_records_before_stop(find_descendants())) {
      report({.kind = Report::Kind::kRecordsSaved, .records = *records});
    }
  }

  void report(const Report& report) const { send_message(socket_.get(), report); }

  Supervisor& supervisor_;
  const LaunchOptions& options_;
  const rlimit& open_files_;
  FileDescriptor socket_;
  NodeShare share_;
  const pid_t launchers_group_ = getpgrp();
  // By local rank.
  const std::vector<CoreShare> cores_ = share_cores(
      cores_of(allowed_cpus()), detail::cgroup_cpu_quota(), options_.ranks, options_.binding);
  // By rank.
  std::map<int, int> restarts_;
  // Failures that have not been reported yet, in order.
  std::vector<RankExit> to_restart_;
  // The first rank of any node that is known to have ended for good, or -1.
  int exited_rank_ = -1;
  // For good.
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
  JobControl(supervisor, options, open_files, std::move(ends.socket)).run(std::move(ends.pipes));
}

}  // namespace funcol::tools
