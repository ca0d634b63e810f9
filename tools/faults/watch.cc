#include "faults/watch.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <new>

#include "base/deadline.h"
#include "base/status.h"
#include "common/command.h"
#include "launch/supervisor.h"

namespace funcol::tools::faults {
namespace {

constexpr absl::Duration kLookInterval = absl::Milliseconds(2);

// What a trial's supervisor does. Ranks that are threads share process 0.
class TrialWatch {
 public:
  TrialWatch(Supervisor& supervisor, const Trial& trial, SharedState& shared)
      : supervisor_(supervisor), trial_(trial), fault_(trial.fault), shared_(shared) {}

  absl::Status run(Workspace& workspace, absl::Duration limit, ProcessBody body) {
    const absl::Cleanup kill_all = [this] { supervisor_.kill_all(); };
    supervisor_.on_exit([this](const RankExit& exit) { note_exit(exit); });
    if (!trial_.hosts.empty()) FUNCOL_RETURN_IF_ERROR(workspace.make_hosts(trial_.host_count()));
    for (int process = 0; process < (trial_.threads ? 1 : trial_.ranks()); ++process) {
      const bool started = supervisor_.start_rank(process, [&] {
        absl::Status entered = workspace.enter();
        if (!trial_.hosts.empty()) entered.Update(workspace.enter_host(trial_.hosts[process]));
        if (!entered.ok()) _exit(complain(entered, EXIT_FAILURE));
        body(process, shared_);
      });
      if (!started) return detail::system_error("cannot start a rank", errno);
    }
    watch_ranks(limit);
    shared_.crashes.assign(crashes_);
    if (!shared_.hung) {
      shared_.leftovers.assign(
          detail::text(supervisor_.has_children() ? "a process that a rank started\n" : "",
                       absl::StrJoin(workspace.find_leftovers(), "\n")));
    }
    return absl::OkStatus();
  }

 private:
  void watch_ranks(absl::Duration limit) {
    // Time in which the supervisor did not run is not the ranks' to answer for.
    absl::Duration watched;
    for (absl::Duration last = detail::monotonic_now(); supervisor_.has_running_ranks();) {
      shared_.hung = watched > limit;
      if (shared_.hung) return;
      if (!shared_.resumed.load() && stall_is_over()) {
        shared_.resumed = true;
        if (!trial_.threads) supervisor_.signal_rank(fault_.victim, SIGCONT);
      }
      supervisor_.wait(detail::Deadline(kLookInterval));
      const absl::Duration gap = detail::monotonic_now() - last;
      last += gap;
      shared_.longest_gap = std::max(shared_.longest_gap, gap);
      watched += std::min(gap, 10 * kLookInterval);
    }
  }

  bool stall_is_over() const {
    if (fault_.kind != FaultKind::kPause && fault_.kind != FaultKind::kStall) return false;
    if (!shared_.injected.load()) return false;
    // A SIGCONT that came before the stop would be lost.
    if (!trial_.threads && !supervisor_.is_stopped(fault_.victim)) return false;
    if (fault_.kind == FaultKind::kPause) {
      return detail::monotonic_now() >= shared_.injected_at + fault_.pause;
    }
    // The victim then finds the other ranks gone, and must not take what they left for a result.
    return trial_.threads ? shared_.survivors_have(&RankRecord::ended, trial_)
                          : survivors_exited_ == trial_.ranks() - 1;
  }

  void note_exit(const RankExit& exit) {
    if (exit.rank != fault_.victim || fault_.kind == FaultKind::kCut) {
      ++survivors_exited_;
      shared_.dismissed = true;
    }
    const bool killed = fault_.kind == FaultKind::kKill && !trial_.threads &&
                        exit.rank == fault_.victim && shared_.injected.load();
    if (killed && exit.signal == SIGKILL) return;
    if (exit.ok() && shared_.ranks[exit.rank].ended.load()) return;
    crashes_ += trial_.threads ? "the ranks' process" : detail::text("rank ", exit.rank);
    crashes_ += detail::text(" ", exit.manner(), "\n");
  }

  Supervisor& supervisor_;
  const Trial& trial_;
  const Fault& fault_;
  SharedState& shared_;
  int survivors_exited_ = 0;
  std::string crashes_;
};

}  // namespace

absl::StatusOr<RunningTrial> RunningTrial::start(const Trial& trial, Workspace& workspace,
                                                 absl::Duration limit, ProcessBody body) {
  void* const memory =
      mmap(nullptr, sizeof(SharedState), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return detail::system_error("cannot map memory for a trial", errno);
  RunningTrial running;
  running.shared_.reset(new (memory) SharedState);
  running.ranks_ = trial.ranks();
  SharedState& shared = *running.shared_;
  shared.watched.assign(absl::UnavailableError("the trial's supervisor died"));
  // The ranks end with std::exit, which would print again what is still buffered.
  std::cout.flush();
  std::fflush(nullptr);
  running.started_ = detail::monotonic_now();
  const pid_t command = getpid();
  const auto watch = [&](Supervisor& supervisor) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    // A terminal's signals must not reach the ranks.
    setpgid(0, 0);
    if (getppid() != command) return;
    shared.watched.assign(TrialWatch(supervisor, trial, shared).run(workspace, limit, body));
  };
  FUNCOL_ASSIGN_OR_RETURN(running.supervisor_, Supervisor::start(watch));
  workspace.leave_port_to_supervisor();
  return running;
}

absl::StatusOr<Observation> RunningTrial::observation() const {
  FUNCOL_RETURN_IF_ERROR(shared_->watched.unpack());
  Observation seen = shared_->observation(ranks_);
  seen.started = started_;
  return seen;
}

absl::StatusOr<Observation> RunningTrial::finish() const {
  wait_for_child(supervisor_);
  return observation();
}

void RunningTrial::Unmap::operator()(SharedState* shared) const {
  munmap(shared, sizeof(SharedState));
}

absl::StatusOr<Observation> watch_trial(const Trial& trial, Workspace& workspace,
                                        absl::Duration limit, ProcessBody body) {
  FUNCOL_ASSIGN_OR_RETURN(const RunningTrial running,
                          RunningTrial::start(trial, workspace, limit, body));
  return running.finish();
}

}  // namespace funcol::tools::faults
