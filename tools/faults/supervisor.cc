#include "faults/supervisor.h"

#include <absl/time/clock.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <optional>
#include <vector>

#include "base/deadline.h"
#include "base/status.h"

namespace funcol::tools::faults {
namespace {

constexpr absl::Duration kLookInterval = absl::Milliseconds(2);

// A trial's processes, in a process group of their own, which a terminal's signals do not reach.
// None is reaped before the end, so that no id that is signalled can have passed to another.
class TrialProcesses {
 public:
  TrialProcesses() = default;
  TrialProcesses(const TrialProcesses&) = delete;
  TrialProcesses& operator=(const TrialProcesses&) = delete;
  ~TrialProcesses() {
    kill_all();
    for (const pid_t pid : pids_) {
      while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
      }
    }
  }

  absl::Status start(absl::FunctionRef<void()> body) {
    const pid_t parent = getpid();
    const pid_t leader = pids_.empty() ? 0 : pids_.front();
    const pid_t child = fork();
    if (child < 0) return detail::system_error("cannot start a rank", errno);
    // On both sides, since either may run first.
    setpgid(child, leader);
    if (child == 0) become_rank(parent, body);
    pids_.push_back(child);
    return absl::OkStatus();
  }

  // With WEXITED or WSTOPPED.
  std::optional<siginfo_t> state(int process, int wanted) const {
    siginfo_t info = {};
    waitid(P_PID, pids_[process], &info, wanted | WNOHANG | WNOWAIT);
    return info.si_pid != 0 ? std::optional(info) : std::nullopt;
  }
  bool all_ended() const {
    for (int process = 0; process < std::ssize(pids_); ++process) {
      if (!state(process, WEXITED)) return false;
    }
    return true;
  }

  void resume(int process) const { kill(pids_[process], SIGCONT); }
  void kill_all() const {
    if (!pids_.empty()) kill(-pids_.front(), SIGKILL);
    for (const pid_t pid : pids_) kill(pid, SIGKILL);
  }

 private:
  // An exception must not unwind into the supervisor's frames.
  [[noreturn]] static void become_rank(pid_t parent, absl::FunctionRef<void()> body) noexcept {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(EXIT_FAILURE);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    body();
    // Not _exit: what the library does at exit is on trial too.
    std::exit(EXIT_SUCCESS);
  }

  std::vector<pid_t> pids_;
};

bool stall_is_over(const Trial& trial, const Board& board, const TrialProcesses& processes) {
  const Fault& fault = trial.fault;
  if (fault.kind != FaultKind::kPause && fault.kind != FaultKind::kStall) return false;
  if (!board.injected.load()) return false;
  // A SIGCONT that came before the stop would be lost.
  if (!trial.threads && !processes.state(fault.victim, WSTOPPED)) return false;
  if (fault.kind == FaultKind::kPause) {
    return detail::monotonic_now() >= board.injected_at + fault.pause;
  }
  // The victim then finds the others gone, and must not take what they left for a result.
  if (trial.threads) return board.survivors_have(&RankRecord::ended, trial);
  for (int rank = 0; rank < trial.ranks(); ++rank) {
    if (rank != fault.victim && !processes.state(rank, WEXITED)) return false;
  }
  return true;
}

// Empty if it is the end that the trial asked for.
std::string describe_crash(const Trial& trial, const Board& board, int process,
                           const siginfo_t& end) {
  const std::string who = trial.threads ? "the ranks' process" : detail::text("rank ", process);
  if (end.si_code == CLD_EXITED) {
    if (end.si_status == 0 && board.ranks[process].ended.load()) return "";
    return detail::text(who, " exited with status ", end.si_status);
  }
  const bool killed = trial.fault.kind == FaultKind::kKill && !trial.threads &&
                      process == trial.fault.victim && board.injected.load();
  if (killed && end.si_status == SIGKILL) return "";
  return detail::text(who, " was killed by signal ", end.si_status, " (", strsignal(end.si_status),
                      ")");
}

}  // namespace

absl::StatusOr<Observation> supervise(const Trial& trial, Workspace& workspace,
                                      absl::Duration limit, ProcessBody body) {
  FUNCOL_ASSIGN_OR_RETURN(const Board::Pointer board, Board::make());
  // Children would repeat what is still buffered, and could not be waited for if it is ignored.
  std::cout.flush();
  std::fflush(nullptr);
  signal(SIGCHLD, SIG_DFL);

  Observation seen = {.started = detail::monotonic_now()};
  const int count = trial.threads ? 1 : trial.ranks();
  TrialProcesses processes;
  for (int process = 0; process < count; ++process) {
    FUNCOL_RETURN_IF_ERROR(processes.start([&] {
      if (const absl::Status entered = workspace.enter(); !entered.ok()) {
        std::cerr << detail::text("funcol: ", entered.message(), "\n");
        _exit(EXIT_FAILURE);
      }
      body(process, *board);
    }));
  }

  // Time in which the supervisor did not run, as when it is suspended, is not the ranks' to answer
  // for.
  absl::Duration watched;
  for (absl::Duration last = seen.started; !seen.hung && !processes.all_ended();) {
    if (!board->resumed.load() && stall_is_over(trial, *board, processes)) {
      board->resumed = true;
      if (!trial.threads) processes.resume(trial.fault.victim);
    }
    for (int process = 0; process < count && !board->dismissed; ++process) {
      board->dismissed = process != trial.fault.victim && processes.state(process, WEXITED);
    }
    absl::SleepFor(kLookInterval);
    const absl::Duration gap = detail::monotonic_now() - last;
    last += gap;
    seen.longest_gap = std::max(seen.longest_gap, gap);
    watched += std::min(gap, 10 * kLookInterval);
    seen.hung = watched > limit;
  }

  for (int process = 0; process < count; ++process) {
    const std::optional<siginfo_t> end = processes.state(process, WEXITED);
    const std::string crash = end ? describe_crash(trial, *board, process, *end) : "";
    if (!crash.empty()) seen.crashes.push_back(crash);
  }
  if (seen.hung) {
    processes.kill_all();
    while (!processes.all_ended()) absl::SleepFor(kLookInterval);
  } else {
    seen.leftovers = workspace.find_leftovers();
  }
  board->read_into(seen, trial.ranks());
  return seen;
}

}  // namespace funcol::tools::faults
