#include "cases/job/launched_job.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "base/status.h"
#include "launch/launcher.h"

namespace funcol::tools {
namespace {

using detail::text;

// After a loss, how long the survivors have to end by themselves.
constexpr absl::Duration kPatienceAfterLoss = absl::Seconds(5);

// Empty if every rank ended well.
std::string launch_ranks(const JobOptions& options, int ranks, int channel) {
  const absl::StatusOr<std::string> program = own_executable();
  if (!program.ok()) return std::string(program.status().message());
  std::vector<std::string> command = {*program,     options.command,
                                      kChannelFlag, std::to_string(channel),
                                      "--timeout",  absl::FormatDuration(options.timeout)};
  if (!options.backend.empty()) command.push_back("--backend=" + options.backend);
  const absl::StatusOr<LaunchResult> result =
      launch({.ranks = ranks, .command = std::move(command), .stop_grace = absl::Seconds(1)});
  if (!result.ok()) return std::string(result.status().message());
  if (result->stop_signal != 0) return "the ranks did not end and were stopped";
  return result->ok ? "" : describe_failure(*result);
}

// Ctrl-C reaches only the driver, which can then report, and the ranks end whenever it does.
// Standard input and output are the driver's alone.
void detach_from(pid_t driver) {
  std::signal(SIGINT, SIG_DFL);
  std::signal(SIGTERM, SIG_DFL);
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != driver) _exit(1);
  dup2(detail::FileDescriptor(open("/dev/null", O_RDONLY)).get(), STDIN_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
}

absl::Status decode_start(const std::string& message) {
  return {static_cast<absl::StatusCode>(message.at(0)), message.substr(1)};
}

}  // namespace

std::string encode_start(const absl::Status& status) {
  return text(static_cast<char>(status.code()), status.message());
}

LaunchedJob::~LaunchedJob() { wind_up(kPatienceAfterLoss); }

absl::Status LaunchedJob::start(int ranks) {
  ranks_ = ranks;
  FUNCOL_RETURN_IF_ERROR(fork_launcher());
  const absl::StatusOr<std::string> greeting = to_leader_.receive(options_.verdict_timeout());
  const absl::Status status = greeting.ok() ? decode_start(*greeting) : greeting.status();
  if (status.ok()) return status;
  return {status.code(), "cannot start the ranks: " + explain_loss(std::string(status.message()))};
}

Verdict LaunchedJob::run(std::string_view line) {
  if (launcher_ < 0) {
    if (const absl::Status status = start(ranks_); !status.ok()) {
      return verdict_of(Verdict::Kind::kLostRank, status);
    }
  }
  // Rank 0 answers for any other rank that stalls, so this is for rank 0 itself.
  const absl::Duration limit = 2 * options_.verdict_timeout();
  const absl::Status sent = to_leader_.send(line, limit);
  const absl::StatusOr<std::string> reply = sent.ok() ? to_leader_.receive(limit) : sent;
  Verdict verdict = reply.ok() ? decode_verdict(*reply) : Verdict{Verdict::Kind::kLostRank};
  if (absl::IsDeadlineExceeded(reply.status())) {
    verdict.message = text("rank 0 gave no verdict in ", limit);
  }
  if (verdict.kind == Verdict::Kind::kLostRank) verdict.message = explain_loss(verdict.message);
  return verdict;
}

absl::Status LaunchedJob::stop() {
  const std::string problem = wind_up(options_.verdict_timeout());
  if (problem.empty()) return absl::OkStatus();
  return absl::UnavailableError(text("after the last case for ", ranks_, " ranks: ", problem));
}

absl::Status LaunchedJob::fork_launcher() {
  FUNCOL_ASSIGN_OR_RETURN(auto cases, Channel::make_pair());
  FUNCOL_ASSIGN_OR_RETURN(auto account, Channel::make_pair());
  const pid_t driver = getpid();
  launcher_ = fork();
  if (launcher_ < 0) return detail::system_error("cannot start the launcher", errno);
  if (launcher_ == 0) {
    cases.first = {};
    account.first = {};
    fcntl(account.second.descriptor(), F_SETFD, FD_CLOEXEC);
    detach_from(driver);
    account.second.send(launch_ranks(options_, ranks_, cases.second.descriptor())).IgnoreError();
    _exit(0);
  }
  to_leader_ = std::move(cases.first);
  from_launcher_ = std::move(account.first);
  return absl::OkStatus();
}

std::string LaunchedJob::wind_up(absl::Duration patience) {
  if (launcher_ < 0) return "";
  to_leader_ = {};
  absl::StatusOr<std::string> account = from_launcher_.receive(patience);
  if (absl::IsDeadlineExceeded(account.status())) {
    kill(launcher_, SIGTERM);
    account = from_launcher_.receive(kPatienceAfterLoss);
  }
  if (!account.ok()) kill(launcher_, SIGKILL);
  while (waitpid(launcher_, nullptr, 0) < 0 && errno == EINTR) {
  }
  launcher_ = -1;
  return account.value_or("the launcher was lost");
}

std::string LaunchedJob::explain_loss(const std::string& symptom) {
  const std::string account = wind_up(kPatienceAfterLoss);
  if (account.empty()) return symptom.empty() ? "rank 0 ended without a verdict" : symptom;
  return symptom.empty() ? account : text(account, " (", symptom, ")");
}

}  // namespace funcol::tools
