#include "launch/supervisor.h"

#include <absl/functional/function_ref.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <map>

#include "base/deadline.h"
#include "launch/channel.h"
#include "launch/descendants.h"
#include "launch/signal_forwarding.h"

namespace funcol::tools {
namespace {

using detail::Deadline;
using detail::FileDescriptor;

// For what normally ends just after its rank, such as the `tee` of a wrapper script.
constexpr absl::Duration kStragglerGrace = absl::Milliseconds(500);
// SIGKILL is repeated, since a process may fork between being listed and being killed.
constexpr absl::Duration kKillInterval = absl::Milliseconds(20);
constexpr absl::Duration kKillLimit = absl::Seconds(30);

FileDescriptor watch_children() {
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, children would leave no status.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  return FileDescriptor(signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC));
}

class Supervisor {
 public:
  Supervisor(const LaunchOptions& options, FileDescriptor channel)
      : options_(options), channel_(std::move(channel)), child_ended_(watch_children()) {}

  void run(const InheritedState& inherited, std::vector<OutputPipes> outputs) {
    const std::optional<Order> order = receive_message<Order>(channel_.get());
    if (!order) return;
    if (order->signal != 0) {
      report({.kind = Report::Kind::kCannotSpawn, .rank = 0, .error_number = EINTR});
      report({.kind = Report::Kind::kAllEnded});
      return;
    }
    const bool started = start_ranks({options_, inherited, *order}, std::move(outputs));
    // The ranks stay in the launcher's process group, where the terminal reaches them. Leaving it
    // lets the supervisor outlive a SIGKILL to that whole group.
    setsid();
    if (started) watch_ranks();
    end_descendants();
    report({.kind = has_children_ ? Report::Kind::kSomeWouldNotEnd : Report::Kind::kAllEnded});
  }

 private:
  bool start_ranks(const RankSetup& setup, std::vector<OutputPipes> outputs) {
    if (!child_ended_.valid() || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) {
      report({.kind = Report::Kind::kCannotSpawn,
              .rank = setup.start.first_rank,
              .error_number = errno});
      return false;
    }
    for (int local = 0; local < options_.ranks; ++local) {
      const int rank = setup.start.first_rank + local;
      const std::variant<pid_t, Report> outcome = start_rank(setup, rank, outputs[local]);
      if (const Report* failure = std::get_if<Report>(&outcome)) {
        report(*failure);
        return false;
      }
      running_ranks_[*std::get_if<pid_t>(&outcome)] = rank;
    }
    return true;
  }

  void watch_ranks() {
    const auto ranks_done = [this] { return running_ranks_.empty() || stopping_; };
    wait_until([&] { return ranks_done() || a_rank_failed_; }, absl::InfiniteDuration());
    wait_until(ranks_done, options_.failure_grace);
    // A wrapper script may die of a stop signal while the program behind it is still saving.
    if (running_ranks_.empty()) wait_until([this] { return stopping_; }, kStragglerGrace);
    if (stopping_) wait_for_all(options_.stop_grace);
    // Ranks that ignored the stop signal have had their chance, and their deaths are failures.
    if (stopping_) hurried_ = true;
    report_failures_ = hurried_;
  }

  void end_descendants() {
    reap_children();
    if (has_children_ && !hurried_) {
      signal_job(SIGTERM);
      wait_for_all(options_.failure_grace);
    }
    for (const Deadline limit(kKillLimit); has_children_ && !limit.passed();) {
      signal_job(SIGKILL);
      handle_events(Deadline(kKillInterval));
    }
  }

  // Also returns when no child is left, or when there is no more time to be patient.
  void wait_until(absl::FunctionRef<bool()> done, absl::Duration limit) {
    const Deadline deadline(limit);
    while (has_children_ && !hurried_ && !done() && !deadline.passed()) handle_events(deadline);
  }

  void wait_for_all(absl::Duration limit) {
    wait_until([] { return false; }, limit);
  }

  void handle_events(const Deadline& deadline) {
    std::array<pollfd, 2> sources = {
        {{channel_.get(), POLLIN, 0}, {child_ended_.get(), POLLIN, 0}}};
    poll(sources.data(), sources.size(), deadline.poll_milliseconds());
    if (sources[0].revents != 0) obey_launcher();
    reap_children();
  }

  void obey_launcher() {
    const std::optional<Order> order = receive_message<Order>(channel_.get());
    if (!order) {
      channel_ = {};
      hurried_ = true;
    } else if (order->other_node_failed) {
      a_rank_failed_ = true;
    } else if (!is_stop_signal(order->signal)) {
      for (const auto& [pid, rank] : running_ranks_) kill(pid, order->signal);
    } else {
      if (stopping_ && order->signal == SIGINT) hurried_ = true;
      stopping_ = true;
      signal_job(order->signal, order->from_terminal);
    }
  }

  void signal_job(int signal, bool spare_launchers_group = false) const {
    std::vector<pid_t> targets = find_descendants();
    if (targets.empty()) {
      for (const auto& [pid, rank] : running_ranks_) targets.push_back(pid);
    }
    for (const pid_t pid : targets) {
      if (!spare_launchers_group || getpgid(pid) != launchers_group_) kill(pid, signal);
      if (signal != SIGKILL) kill(pid, SIGCONT);  // A stopped process acts on no other signal.
    }
  }

  void reap_children() {
    // waitpid(-1) goes by birth, but a pending SIGCHLD names the child that ended first.
    signalfd_siginfo first{};
    if (read(child_ended_.get(), &first, sizeof first) > 0 && first.ssi_pid != 0) {
      reap(static_cast<pid_t>(first.ssi_pid));
    }
    pid_t reaped = 0;
    while ((reaped = reap(-1)) > 0) {
    }
    has_children_ = reaped == 0;
  }

  pid_t reap(pid_t which) {
    int status = 0;
    const pid_t pid = waitpid(which, &status, WNOHANG);
    const auto rank = running_ranks_.extract(pid);
    if (rank && status != 0 && report_failures_) {
      a_rank_failed_ = true;
      report({.kind = Report::Kind::kRankFailed, .rank = rank.mapped(), .wait_status = status});
    }
    return pid;
  }

  void report(const Report& report) const { send_message(channel_.get(), report); }

  const LaunchOptions& options_;
  FileDescriptor channel_;
  const FileDescriptor child_ended_;
  const pid_t launchers_group_ = getpgrp();
  std::map<pid_t, int> running_ranks_;
  bool has_children_ = true;
  bool a_rank_failed_ = false;
  bool report_failures_ = true;
  // A stop signal has been passed on.
  bool stopping_ = false;
  // Only SIGKILL is left: the launcher has died, the user insists, or the grace has run out.
  bool hurried_ = false;
};

}  // namespace

void supervise(const LaunchOptions& options, const InheritedState& inherited,
               FileDescriptor channel, std::vector<OutputPipes> outputs) noexcept {
  // A name of its own keeps it alive through a `killall -9 funcol`, to clean up after.
  prctl(PR_SET_NAME, "funcol-job");
  Supervisor(options, std::move(channel)).run(inherited, std::move(outputs));
  _exit(EXIT_SUCCESS);
}

}  // namespace funcol::tools
