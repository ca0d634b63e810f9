#include "faults/watch.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "base/deadline.h"
#include "base/status.h"
#include "launch/supervisor.h"

namespace funcol::tools::faults {
namespace {

constexpr absl::Duration kLookInterval = absl::Milliseconds(2);

// What a trial's supervisor does. Ranks that are threads share process 0.
class TrialWatch {
 public:
  TrialWatch(Supervisor& supervisor, const Trial& trial, SharedState& shared)
      : supervisor_(supervisor), trial_(trial), fault_(trial.fault), shared_(shared) {}

  void run(Workspace& workspace, absl::Duration limit, ProcessBody body) {
    supervisor_.on_exit([this](const RankExit& exit) { note_exit(exit); });
    for (int process = 0; process < (trial_.threads ? 1 : trial_.ranks()); ++process) {
      if (supervisor_.start_rank(process, [&] { become_rank(workspace, body, process); })) continue;
      shared_.start_errno = errno;
      break;
    }
    if (shared_.start_errno == 0) watch_ranks(limit);
    supervisor_.on_exit(nullptr);
    if (!shared_.hung) {
      if (supervisor_.has_children()) shared_.leftovers.add_line("a process that a rank started");
      for (const std::string& leftover : workspace.find_leftovers())
        shared_.leftovers.add_line(leftover);
    }
    supervisor_.kill_all();
    shared_.watched = true;
  }

 private:
  void become_rank(Workspace& workspace, ProcessBody body, int process) {
    if (const absl::Status entered = workspace.enter(); !entered.ok()) {
      std::cerr << detail::text("funcol: ", entered.message(), "\n");
      _exit(EXIT_FAILURE);
    }
    body(process, shared_);
  }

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
    if (exit.rank != fault_.victim) {
      ++survivors_exited_;
      shared_.dismissed = true;
    }
    const bool killed = fault_.kind == FaultKind::kKill && !trial_.threads &&
                        exit.rank == fault_.victim && shared_.injected.load();
    if (killed && exit.signal == SIGKILL) return;
    if (exit.ok() && shared_.ranks[exit.rank].ended.load()) return;
    const std::string who =
        trial_.threads ? "the ranks' process" : detail::text("rank ", exit.rank);
    shared_.crashes.add_line(detail::text(who, " ", exit.manner()));
  }

  Supervisor& supervisor_;
  const Trial& trial_;
  const Fault& fault_;
  SharedState& shared_;
  int survivors_exited_ = 0;
};

}  // namespace

absl::StatusOr<Observation> watch_trial(const Trial& trial, Workspace& workspace,
                                        absl::Duration limit, ProcessBody body) {
  FUNCOL_ASSIGN_OR_RETURN(const SharedState::Pointer shared, SharedState::make());
  // The ranks end with std::exit, which would print again what is still buffered.
  std::cout.flush();
  std::fflush(nullptr);
  const absl::Duration started = detail::monotonic_now();
  const pid_t command = getpid();
  FUNCOL_ASSIGN_OR_RETURN(const pid_t supervisor, Supervisor::start([&](Supervisor& self) {
                            prctl(PR_SET_PDEATHSIG, SIGKILL);
                            // A terminal's signals must not reach the ranks.
                            setpgid(0, 0);
                            if (getppid() == command)
                              TrialWatch(self, trial, *shared).run(workspace, limit, body);
                          }));
  wait_for_child(supervisor);
  if (!shared->watched) return absl::UnavailableError("the trial's supervisor died");
  if (shared->start_errno != 0)
    return detail::system_error("cannot start a rank", shared->start_errno);
  Observation seen = shared->observation(trial.ranks());
  seen.started = started;
  return seen;
}

}  // namespace funcol::tools::faults
