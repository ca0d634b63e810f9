#include "launch/launcher.h"

#include <absl/cleanup/cleanup.h>
#include <absl/types/span.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <system_error>
#include <utility>

#include "base/deadline.h"
#include "base/status.h"
#include "base/variable.h"
#include "bootstrap/launchers.h"
#include "common/command.h"
#include "common/output.h"
#include "launch/job_control.h"
#include "launch/messages.h"
#include "launch/node_watch.h"
#include "launch/nodes.h"
#include "launch/orphans.h"
#include "launch/output_relay.h"
#include "launch/signal_forwarding.h"
#include "launch/supervisor.h"

namespace funcol::tools {
namespace {

using detail::FileDescriptor;
using detail::invalid;
using detail::system_error;
using detail::text;

constexpr size_t kLaterFailuresShown = 4;
constexpr int kExitSignalBase = 128;

absl::Status check_options(const LaunchOptions& options) {
  if (options.ranks < 1 || options.ranks > kMaxLaunchedRanks) {
    return invalid("the number of ranks must be from 1 to ", kMaxLaunchedRanks, ", not ",
                   options.ranks);
  }
  if (options.max_restarts < 0) {
    return invalid("--max-restarts must be 0 or more, not ", options.max_restarts);
  }
  if (options.command.empty()) return invalid("no program was given");
  return check_node_options(options);
}

// Otherwise a pipe or socket would take a closed stream's number, and be written to as output.
void open_closed_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

// Gives `launcher` its ends of what connects it to the supervisor.
absl::StatusOr<pid_t> start_supervisor(const LaunchOptions& options, const rlimit& open_files,
                                       JobEnds& launcher) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    return system_error("socketpair", errno);
  }
  launcher = {FileDescriptor(ends[0]), std::vector<OutputPipes>(options.ranks)};
  JobEnds job = {FileDescriptor(ends[1]), std::vector<OutputPipes>(options.ranks)};
  for (int rank = 0; options.output != RankOutput::kInherit && rank < options.ranks; ++rank) {
    if (!open_output_pipes(launcher.pipes[rank], job.pipes[rank])) {
      return system_error("cannot make the ranks' pipes", errno);
    }
  }
  return Supervisor::start([&](Supervisor& supervisor) {
    launcher = {};
    control_job(supervisor, options, open_files, std::move(job));
  });
}

std::string describe(const RankExit& exit) { return text("rank ", exit.rank, " ", exit.manner()); }

std::string describe_no_restart(const Report& report, int max_restarts) {
  return text("rank ", report.exit.rank, " is not restarted: ",
              report.rank < 0 ? text("it has reached --max-restarts ", max_restarts)
                              : text("rank ", report.rank, " has already exited"));
}

// Returns kAborted if the supervisor dies, or cannot be followed.
absl::Status follow_reports(const LaunchOptions& options, const NodeShare& share, int socket,
                            OutputRelay& relay, NodeWatch& nodes, LaunchResult& result) {
  absl::Status status;
  while (true) {
    relay.relay_until_readable(socket);
    Report report;
    absl::StatusOr<std::vector<FileDescriptor>> pipes = detail::receive_packet(
        socket, &report, sizeof report, detail::Deadline(absl::InfiniteDuration()));
    if (absl::IsResourceExhausted(pipes.status())) {
      return absl::AbortedError(
          text("cannot take the pipes of rank ", report.exit.rank, ": ", pipes.status().message()));
    }
    if (!pipes.ok()) return absl::AbortedError("the job's supervisor died, and the ranks with it");
    switch (report.kind) {
      case Report::Kind::kCannotSpawn:
        status = system_error(text("cannot start rank ", report.rank), report.error_number);
        break;
      case Report::Kind::kCannotExecute:
        status = invalid("cannot run ", detail::quote_name(options.command[0]), ": ",
                         std::generic_category().message(report.error_number));
        break;
      case Report::Kind::kRankFailed:
        nodes.report_failure(describe(report.exit));
        result.failures.push_back(report.exit);
        break;
      case Report::Kind::kNotRestarted:
        relay.say(describe_no_restart(report, options.max_restarts));
        break;
      case Report::Kind::kRestarting:
        if (pipes->size() == 2) {
          relay.replace(report.exit.rank - share.first_rank,
                        {std::move(pipes->front()), std::move(pipes->back())});
        }
        relay.say(text(describe(report.exit), "; restart ", report.restarts, " of ",
                       options.max_restarts));
        break;
      case Report::Kind::kFirstExit:
        nodes.report_exit(report.rank);
        break;
      case Report::Kind::kRecordsSaved:
        result.trace_command = text("funcol trace ", shell_word(report.records.folder.data()),
                                    " --world ", detail::hex_id(report.records.world));
        break;
      case Report::Kind::kSomeWouldNotEnd:
        status.Update(absl::UnavailableError("some of the job's processes could not be killed"));
        return status;
      case Report::Kind::kAllEnded:
        return status;
    }
  }
}

absl::StatusOr<LaunchResult> run_job(const LaunchOptions& options, JobEnds ends) {
  // After the fork, so that the supervisor inherits neither the port nor a lock that the store's
  // thread holds.
  std::optional<TcpStoreServer> server;
  FUNCOL_ASSIGN_OR_RETURN(const NodeShare share, gather_nodes(options, server));
  const int socket = ends.socket.get();
  const SignalForwarding signals(socket);
  send_message(socket, Order{.share = share});
  NodeWatch nodes(options, share, socket);
  FUNCOL_RETURN_IF_ERROR(nodes.start());
  OutputRelay relay(std::move(ends.pipes), share.first_rank,
                    options.output == RankOutput::kLabelledLines, signals);

  LaunchResult result;
  absl::Status status = follow_reports(options, share, socket, relay, nodes, result);
  if (!status.ok()) nodes.report_failure(std::string(status.message()));
  // A supervisor that is killed leaves the ranks' descendants to this process. So may a child that
  // this process had before the job, such as another node's launcher; their node's id differs.
  if (absl::IsAborted(status)) Orphans{share.node_id()}.kill_all();
  relay.finish();
  result.other_nodes_failure = nodes.finish(signals);
  result.ok = status.ok() && result.failures.empty() && result.other_nodes_failure.empty();
  if (!result.ok) relay.end_error_line();
  if (result.ok) status = relay.status();
  FUNCOL_RETURN_IF_ERROR(status);
  result.stop_signal = signals.stop_signal();
  return result;
}

}  // namespace

absl::StatusOr<LaunchResult> launch(const LaunchOptions& options) {
  FUNCOL_RETURN_IF_ERROR(check_options(options));
  open_closed_standard_streams();

  // Each rank takes up to four descriptors here.
  const rlimit open_files = allow_all_descriptors();
  const absl::Cleanup restore_limit = [&] { setrlimit(RLIMIT_NOFILE, &open_files); };

  int was_subreaper = 0;
  prctl(PR_GET_CHILD_SUBREAPER, &was_subreaper);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const absl::Cleanup restore_subreaper = [&] { prctl(PR_SET_CHILD_SUBREAPER, was_subreaper); };

  JobEnds ends;
  FUNCOL_ASSIGN_OR_RETURN(const pid_t supervisor, start_supervisor(options, open_files, ends));
  absl::StatusOr<LaunchResult> result = run_job(options, std::move(ends));
  wait_for_child(supervisor);
  return result;
}

int exit_status_for(const absl::StatusOr<LaunchResult>& result) {
  if (!result.ok()) {
    return complain(result.status(),
                    absl::IsInvalidArgument(result.status()) ? kExitBadUsage : kExitCheckFailed);
  }
  if (result->ok) return kExitGood;
  // Standard error may be a closed pipe, which must not replace the exit status.
  std::signal(SIGPIPE, SIG_IGN);
  complain(absl::AbortedError(describe_failure(*result)), kExitCheckFailed);
  if (!result->trace_command.empty()) {
    std::cerr << text("funcol: to see where the ranks were, run: ", result->trace_command, '\n');
  }
  // A shell leaves its loop or script only if the command really died of SIGINT.
  if (result->stop_signal == SIGINT) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
  return result->stop_signal == 0 ? kExitCheckFailed : kExitSignalBase + result->stop_signal;
}

std::string describe_failure(const LaunchResult& result) {
  if (result.stop_signal != 0) {
    return text("stopped by signal ", result.stop_signal, " (", strsignal(result.stop_signal), ")");
  }
  absl::Span<const RankExit> later = result.failures;
  std::string description = result.other_nodes_failure;
  if (description.empty() && !later.empty()) {
    description = describe(later.front());
    later.remove_prefix(1);
  }
  for (size_t index = 0; index < std::min(later.size(), kLaterFailuresShown); ++index) {
    description += (index == 0 ? "; then " : ", ") + describe(later[index]);
  }
  if (later.size() > kLaterFailuresShown) {
    description += text(", and ", later.size() - kLaterFailuresShown, " more failed");
  }
  return description;
}

absl::StatusOr<std::string> own_executable() {
  std::error_code error;
  const std::filesystem::path path = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return system_error("cannot read /proc/self/exe", error.value());
  // The file has been replaced, as by a rebuild. A child's link still leads to this very program.
  if (!std::filesystem::exists(path, error)) return std::string("/proc/self/exe");
  return path.string();
}

bool started_by_launcher() {
  const std::optional<detail::Launcher> launcher = detail::find_launcher();
  return launcher && (launcher->kind != detail::Launcher::Kind::kSlurm ||
                      detail::variable(launcher->size) != "1");
}

}  // namespace funcol::tools
