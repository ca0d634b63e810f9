#include "workload/job/launched_job.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "base/status.h"
#include "launch/launcher.h"

namespace funcol::tools {
namespace {

// Empty if every rank ended well.
std::string launch_ranks(const JobOptions& options, int ranks, int driver_socket) {
  const absl::StatusOr<std::string> program = own_executable();
  if (!program.ok()) return std::string(program.status().message());
  std::vector<std::string> command = {*program,          options.command,
                                      kDriverSocketFlag, std::to_string(driver_socket),
                                      "--timeout",       absl::FormatDuration(options.timeout)};
  if (!options.backend.empty()) command.push_back("--backend=" + options.backend);
  const absl::StatusOr<LaunchResult> result =
      launch({.ranks = ranks, .command = std::move(command), .stop_grace = absl::Seconds(1)});
  if (!result.ok()) return std::string(result.status().message());
  if (result->stop_signal != 0) return "the ranks did not end and were stopped";
  return result->ok ? "" : describe_failure(*result);
}

// Ctrl-C reaches only the driver, which can then report, and the ranks end whenever the driver
// ends. Standard input and output are the driver's alone.
void detach_from(pid_t driver) {
  std::signal(SIGINT, SIG_DFL);
  std::signal(SIGTERM, SIG_DFL);
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != driver) _exit(1);
  dup2(detail::FileDescriptor(open("/dev/null", O_RDONLY)).get(), STDIN_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
}

}  // namespace

LaunchedJob::~LaunchedJob() { end_ranks(kGraceAfterLoss); }

absl::StatusOr<MessageSocket> LaunchedJob::start_ranks(int ranks) {
  FUNCOL_ASSIGN_OR_RETURN(auto cases, MessageSocket::make_pair());
  FUNCOL_ASSIGN_OR_RETURN(auto account, MessageSocket::make_pair());
  const pid_t driver = getpid();
  launcher_ = fork();
  if (launcher_ < 0) return detail::system_error("cannot start the launcher", errno);
  if (launcher_ == 0) {
    cases.first = {};
    account.first = {};
    fcntl(account.second.descriptor(), F_SETFD, FD_CLOEXEC);
    detach_from(driver);
    account.second.send(launch_ranks(options(), ranks, cases.second.descriptor())).IgnoreError();
    _exit(0);
  }
  from_launcher_ = std::move(account.first);
  return std::move(cases.first);
}

std::string LaunchedJob::await_ranks(absl::Duration grace) {
  absl::StatusOr<std::string> account = from_launcher_.receive(grace);
  if (absl::IsDeadlineExceeded(account.status())) {
    kill(launcher_, SIGTERM);
    account = from_launcher_.receive(kGraceAfterLoss);
  }
  if (!account.ok()) kill(launcher_, SIGKILL);
  wait_for_child(launcher_);
  return account.value_or("the launcher was lost");
}

}  // namespace funcol::tools
