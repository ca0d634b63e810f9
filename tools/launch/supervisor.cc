#include "launch/supervisor.h"

#include <absl/strings/numbers.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/processes.h"
#include "base/status.h"

namespace funcol::tools {
namespace {

// SIGKILL is repeated, since a process may fork between being listed and being killed.
constexpr absl::Duration kKillInterval = absl::Milliseconds(20);
constexpr absl::Duration kKillLimit = absl::Seconds(30);

// In a forked child, an exception must not unwind into the frames that were copied from the parent.
void run_in_child(absl::FunctionRef<void()> body) noexcept { body(); }

}  // namespace

std::string RankExit::manner() const {
  if (signal == 0) return detail::text("exited with status ", exit_status);
  return detail::text("was killed by signal ", signal, " (", strsignal(signal), ")");
}

absl::StatusOr<pid_t> Supervisor::start(absl::FunctionRef<void(Supervisor&)> body) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const pid_t pid = fork();
  const int error = errno;
  if (pid == 0) {
    Supervisor supervisor(previous);
    run_in_child([&] { body(supervisor); });
    _exit(EXIT_SUCCESS);
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (pid < 0) return detail::system_error("cannot start the job's supervisor", error);
  return pid;
}

Supervisor::Supervisor(const sigset_t& ranks_mask) : ranks_mask_(ranks_mask) {
  std::signal(SIGCHLD, SIG_DFL);  // If SIGCHLD were ignored, children would leave no status.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  child_events_ = detail::FileDescriptor(signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC));
}

bool Supervisor::start_rank(int rank, absl::FunctionRef<void()> body) {
  if (!child_events_.valid() || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) return false;
  const pid_t supervisor = getpid();
  const pid_t pid = fork();
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervisor) _exit(EXIT_FAILURE);
    child_events_ = {};
    sigprocmask(SIG_SETMASK, &ranks_mask_, nullptr);
    run_in_child(body);
    std::exit(EXIT_SUCCESS);
  }
  if (pid < 0) return false;
  running_[rank] = pid;
  has_children_ = true;
  return true;
}

bool Supervisor::wait(const detail::Deadline& deadline, int descriptor) {
  std::array<pollfd, 2> sources = {{{descriptor, POLLIN, 0}, {child_events_.get(), POLLIN, 0}}};
  poll(sources.data(), sources.size(), deadline.poll_milliseconds());
  // waitpid(-1) goes by birth, but a pending SIGCHLD names the child that ended first.
  signalfd_siginfo first{};
  if (read(child_events_.get(), &first, sizeof first) > 0 && first.ssi_pid != 0) {
    reap(static_cast<pid_t>(first.ssi_pid));
  }
  pid_t reaped = 0;
  while ((reaped = reap(-1)) > 0) {
  }
  has_children_ = reaped == 0;
  return sources[0].revents != 0;
}

pid_t Supervisor::reap(pid_t which) {
  int status = 0;
  const pid_t pid = waitpid(which, &status, WNOHANG);
  const auto entry =
      std::ranges::find_if(running_, [pid](const auto& rank) { return rank.second == pid; });
  if (entry == running_.end()) return pid;
  const bool killed = WIFSIGNALED(status);
  const RankExit exit = {.rank = entry->first,
                         .exit_status = killed ? 0 : WEXITSTATUS(status),
                         .signal = killed ? WTERMSIG(status) : 0};
  running_.erase(entry);
  if (on_exit_) on_exit_(exit);
  return pid;
}

bool Supervisor::is_stopped(int rank) const {
  siginfo_t info = {};
  if (!running_.contains(rank)) return false;
  waitid(P_PID, running_.at(rank), &info, WSTOPPED | WNOHANG | WNOWAIT);
  return info.si_pid != 0;
}

void Supervisor::signal_rank(int rank, int signal) const {
  if (running_.contains(rank)) kill(running_.at(rank), signal);
}

void Supervisor::signal_ranks(int signal) const {
  for (const auto& [rank, pid] : running_) kill(pid, signal);
}

void Supervisor::signal_all(int signal, pid_t spared) const {
  std::vector<pid_t> targets = find_descendants();
  if (targets.empty()) {
    for (const auto& [rank, pid] : running_) targets.push_back(pid);
  }
  for (const pid_t pid : targets) {
    if (spared < 0 || getpgid(pid) != spared) kill(pid, signal);
    if (signal != SIGKILL) kill(pid, SIGCONT);  // A stopped process acts on no other signal.
  }
}

bool Supervisor::kill_all() {
  for (const detail::Deadline limit(kKillLimit); has_children_ && !limit.passed();) {
    signal_all(SIGKILL);
    wait(detail::Deadline(kKillInterval));
  }
  return !has_children_;
}

std::set<pid_t> Supervisor::rank_processes() const {
  std::set<pid_t> processes;
  for (const auto& [rank, pid] : running_) processes.insert(pid);
  return processes;
}

std::vector<pid_t> list_processes() {
  namespace fs = std::filesystem;
  std::error_code error;
  if (fs::read_symlink("/proc/self", error) != std::to_string(getpid())) return {};
  std::vector<pid_t> processes;
  for (fs::directory_iterator entry("/proc", error), end; entry != end; entry.increment(error)) {
    pid_t pid = 0;
    if (absl::SimpleAtoi(entry->path().filename().string(), &pid)) processes.push_back(pid);
  }
  return processes;
}

std::vector<pid_t> descendants_of(pid_t ancestor, const std::set<pid_t>& spared) {
  std::map<pid_t, std::vector<pid_t>> children;
  for (const pid_t pid : list_processes()) {
    if (!spared.contains(pid)) children[detail::parent_of(pid)].push_back(pid);
  }
  std::vector<pid_t> family = {ancestor};
  for (size_t index = 0; index < family.size(); ++index) {
    if (const auto found = children.extract(family[index])) {
      family.insert(family.end(), found.mapped().begin(), found.mapped().end());
    }
  }
  family.erase(family.begin());
  return family;
}

std::vector<pid_t> find_descendants(const std::set<pid_t>& spared) {
  // A process with no child need not read all of /proc.
  if (siginfo_t info; waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return {};
  return descendants_of(getpid(), spared);
}

void wait_for_child(pid_t child) {
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
}

rlimit allow_all_descriptors() {
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const rlimit raised{.rlim_cur = before.rlim_max, .rlim_max = before.rlim_max};
  setrlimit(RLIMIT_NOFILE, &raised);
  return before;
}

}  // namespace funcol::tools
