#include "launch/launcher.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/escaping.h>
#include <absl/types/span.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <system_error>

#include "base/deadline.h"
#include "base/job_name.h"
#include "base/processes.h"
#include "base/status.h"
#include "base/variable.h"
#include "bootstrap/launchers.h"
#include "common/command.h"
#include "launch/descendants.h"
#include "launch/job_control.h"
#include "launch/messages.h"
#include "launch/node_watch.h"
#include "launch/nodes.h"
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
constexpr absl::Duration kOrphanKillLimit = absl::Seconds(2);

absl::Status check_options(const LaunchOptions& options) {
  if (options.ranks < 1 || options.ranks > kMaxLaunchedRanks) {
    return invalid("the number of ranks must be from 1 to ", kMaxLaunchedRanks, ", not ",
                   options.ranks);
  }
  if (options.command.empty()) return invalid("no program was given");
  for (const auto& [name, value] : options.environment) {
    if (name.empty() || name.find('=') != std::string::npos) {
      return invalid('"', name, "\" cannot name an environment variable");
    }
  }
  return check_node_options(options);
}

// Otherwise a pipe or socket would take a closed stream's number, and be written to as output.
void open_closed_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

absl::Status open_pipe(FileDescriptor& read_end, FileDescriptor& write_end) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return system_error("cannot make the ranks' pipes", errno);
  read_end = FileDescriptor(ends[0]);
  write_end = FileDescriptor(ends[1]);
  return absl::OkStatus();
}

// The launcher's or the supervisor's ends of what connects the two.
struct Side {
  FileDescriptor socket;
  std::vector<OutputPipes> pipes;
};

absl::Status connect_sides(const LaunchOptions& options, Side& launcher, Side& supervisor) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    return system_error("socketpair", errno);
  }
  launcher.socket = FileDescriptor(ends[0]);
  supervisor.socket = FileDescriptor(ends[1]);
  launcher.pipes.resize(options.ranks);
  supervisor.pipes.resize(options.ranks);
  if (options.output == RankOutput::kInherit) return absl::OkStatus();
  for (int rank = 0; rank < options.ranks; ++rank) {
    FUNCOL_RETURN_IF_ERROR(open_pipe(launcher.pipes[rank].out, supervisor.pipes[rank].out));
    FUNCOL_RETURN_IF_ERROR(open_pipe(launcher.pipes[rank].err, supervisor.pipes[rank].err));
  }
  return absl::OkStatus();
}

absl::StatusOr<pid_t> start_supervisor(const LaunchOptions& options, const rlimit& open_files,
                                       Side& launcher) {
  Side supervisor;
  FUNCOL_RETURN_IF_ERROR(connect_sides(options, launcher, supervisor));
  return Supervisor::start([&](Supervisor& self) {
    launcher = {};
    control_job(self, options, open_files, std::move(supervisor.socket),
                std::move(supervisor.pipes));
  });
}

std::string describe(const RankExit& exit) { return text("rank ", exit.rank, " ", exit.manner()); }

absl::Status error_in(const Report& report, const LaunchOptions& options) {
  switch (report.kind) {
    case Report::Kind::kCannotSpawn:
      return system_error(text("cannot start rank ", report.rank), report.error_number);
    case Report::Kind::kCannotExecute:
      return invalid("cannot run \"", absl::Utf8SafeCHexEscape(options.command[0]),
                     "\": ", std::generic_category().message(report.error_number));
    case Report::Kind::kSomeWouldNotEnd:
      return absl::UnavailableError("some of the job's processes could not be killed");
    case Report::Kind::kRankFailed:
    case Report::Kind::kAllEnded:
      break;
  }
  return absl::OkStatus();
}

absl::Status follow_reports(const LaunchOptions& options, int socket, OutputRelay& relay,
                            NodeWatch& nodes, LaunchResult& result) {
  absl::Status status;
  while (true) {
    relay.relay_until_readable(socket);
    const std::optional<Report> report = receive_message<Report>(socket);
    if (!report) return absl::UnavailableError("the job's supervisor died, and the ranks with it");
    status.Update(error_in(*report, options));
    if (report->kind == Report::Kind::kRankFailed) {
      nodes.report_failure(describe(report->exit));
      result.failures.push_back(report->exit);
    }
    if (report->kind == Report::Kind::kAllEnded || report->kind == Report::Kind::kSomeWouldNotEnd) {
      return status;
    }
  }
}

// A supervisor that is killed leaves the ranks' descendants to this process. The job's id tells the
// descendants from children that this process had before, such as a shell's `>(tee log)`.
void kill_orphans(uint64_t job_id) {
  const detail::Deadline deadline(kOrphanKillLimit);
  for (bool found = true; found && !deadline.passed();) {
    found = false;
    for (const pid_t pid : find_descendants()) {
      if (detail::first_environment_of(pid)[detail::kJobIdVariable] != text(job_id)) continue;
      found = kill(pid, SIGKILL) == 0 || found;
    }
  }
}

absl::StatusOr<LaunchResult> run_job(const LaunchOptions& options, Side side) {
  // After the fork, so that the supervisor inherits neither the port nor a lock that the store's
  // thread holds.
  FUNCOL_ASSIGN_OR_RETURN(const NodeShare share, gather_nodes(options));
  const int socket = side.socket.get();
  const SignalForwarding signals(socket);
  send_message(socket, Order{.store_port = share.store_port,
                             .job_id = share.job_id,
                             .first_rank = share.first_rank,
                             .world_size = share.world_size});
  NodeWatch nodes(options, share, socket);
  FUNCOL_RETURN_IF_ERROR(nodes.start());
  OutputRelay relay(std::move(side.pipes), share.first_rank,
                    options.output == RankOutput::kLabelledLines, signals);

  LaunchResult result;
  absl::Status status = follow_reports(options, socket, relay, nodes, result);
  if (!status.ok()) {
    nodes.report_failure(std::string(status.message()));
    kill_orphans(share.job_id);
  }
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

  // Each rank takes up to four descriptors here, and the usual soft limit is 1,024.
  rlimit open_files{};
  getrlimit(RLIMIT_NOFILE, &open_files);
  const rlimit raised{.rlim_cur = open_files.rlim_max, .rlim_max = open_files.rlim_max};
  setrlimit(RLIMIT_NOFILE, &raised);
  const absl::Cleanup restore_limit = [&] { setrlimit(RLIMIT_NOFILE, &open_files); };

  int was_subreaper = 0;
  prctl(PR_GET_CHILD_SUBREAPER, &was_subreaper);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const absl::Cleanup restore_subreaper = [&] { prctl(PR_SET_CHILD_SUBREAPER, was_subreaper); };

  Side side;
  FUNCOL_ASSIGN_OR_RETURN(const pid_t supervisor, start_supervisor(options, open_files, side));
  absl::StatusOr<LaunchResult> result = run_job(options, std::move(side));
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
