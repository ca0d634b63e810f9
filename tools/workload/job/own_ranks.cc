#include "workload/job/own_ranks.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <future>
#include <thread>

#include "base/status.h"
#include "base/variable.h"
#include "bootstrap/launchers.h"
#include "common/command.h"
#include "funcol/process_group/init.h"
#include "funcol/process_group/thread_ranks.h"
#include "launch/launcher.h"
#include "workload/job/case_runner.h"

namespace funcol::tools {
namespace {

// Sends a status code, and then its message or else the backend, a space and the device.
absl::Status greet(const MessageSocket& driver, const absl::StatusOr<Platform>& start) {
  const std::string words =
      start.ok() ? start->backend + " " + start->device : std::string(start.status().message());
  return driver.send(static_cast<char>(start.status().code()) + words);
}

// A rank's side: greets, and runs cases until the driver hangs up. The only error is a failure to
// greet, since the driver reports the rest.
absl::Status serve(const ProcessGroup& world, const JobOptions& options,
                   const MessageSocket& driver) {
  CaseRunner runner(world, options);
  if (world.rank() == 0) {
    FUNCOL_RETURN_IF_ERROR(greet(driver, platform_of(world)));
    runner.lead(driver);
  } else {
    runner.follow().IgnoreError();
  }
  return absl::OkStatus();
}

absl::Status serve_as_threads(const JobOptions& options, int ranks, const MessageSocket& driver) {
  bool greeted = false;
  const auto body = [&](const ProcessGroup& world) {
    if (world.rank() == 0) greeted = true;
    return serve(world, options, driver);
  };
  try {
    const absl::Status status = run_ranks_as_threads(
        ranks, body, {.timeout = options.verdict_timeout(), .backend = options.backend});
    return greeted ? status : greet(driver, status);
  } catch (const std::exception& error) {
    return absl::UnknownError(error.what());
  }
}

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

absl::StatusOr<OwnRanks> start_rank_processes(const JobOptions& options, int ranks) {
  FUNCOL_ASSIGN_OR_RETURN(auto cases, MessageSocket::make_pair());
  FUNCOL_ASSIGN_OR_RETURN(auto account, MessageSocket::make_pair());
  const pid_t driver = getpid();
  const pid_t launcher = fork();
  if (launcher < 0) return detail::system_error("cannot start the launcher", errno);
  if (launcher == 0) {
    cases.first = {};
    account.first = {};
    fcntl(account.second.descriptor(), F_SETFD, FD_CLOEXEC);
    detach_from(driver);
    account.second.send(launch_ranks(options, ranks, cases.second.descriptor())).IgnoreError();
    _exit(0);
  }
  auto await_end = [launcher, from_launcher = std::move(account.first)](absl::Duration grace) {
    absl::StatusOr<std::string> problem = from_launcher.receive(grace);
    if (absl::IsDeadlineExceeded(problem.status())) {
      kill(launcher, SIGTERM);
      problem = from_launcher.receive(kGraceAfterLoss);
    }
    if (!problem.ok()) kill(launcher, SIGKILL);
    wait_for_child(launcher);
    return problem.value_or("the launcher was lost");
  };
  return OwnRanks{std::move(cases.first), std::move(await_end)};
}

// The driver reports every problem, so the rank says nothing and exits with 0, which leaves the
// launcher to name only a rank that crashed.
int serve_driver(const JobOptions& options) {
  const MessageSocket driver{detail::FileDescriptor(options.driver_socket)};
  const std::optional<detail::Launcher> launcher = detail::find_launcher();
  const bool leads = launcher && detail::variable(launcher->rank) == "0";
  const absl::StatusOr<ProcessGroup> world = init({.backend = options.backend});
  if (!world.ok() && !leads) return kExitGood;
  const absl::Status told =
      world.ok() ? serve(*world, options, driver) : greet(driver, world.status());
  return told.ok() ? kExitGood : complain(told, kExitCheckFailed);
}

absl::StatusOr<OwnRanks> start_rank_threads(const JobOptions& options, int ranks) {
  FUNCOL_ASSIGN_OR_RETURN(auto ends, MessageSocket::make_pair());
  std::promise<absl::Status> ended;
  std::future<absl::Status> outcome = ended.get_future();
  // The thread owns all that it uses, in case it is left behind.
  std::thread parent(
      [options, ranks, driver = std::move(ends.second), ended = std::move(ended)]() mutable {
        ended.set_value(serve_as_threads(options, ranks, driver));
      });
  auto await_end = [parent = std::move(parent),
                    outcome = std::move(outcome)](absl::Duration grace) mutable {
    if (outcome.wait_for(absl::ToChronoMilliseconds(grace)) != std::future_status::ready) {
      parent.detach();
      return std::string("the ranks' threads did not end");
    }
    parent.join();
    return std::string(outcome.get().message());
  };
  return OwnRanks{std::move(ends.first), std::move(await_end)};
}

absl::StatusOr<Platform> decode_greeting(const std::string& greeting) {
  const absl::Status status(static_cast<absl::StatusCode>(greeting.at(0)), greeting.substr(1));
  if (!status.ok()) return status;
  const size_t space = greeting.find(' ');
  return Platform{greeting.substr(1, space - 1), greeting.substr(space + 1)};
}

}  // namespace funcol::tools
