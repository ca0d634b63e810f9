#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <string>
#include <utility>
#include <vector>

namespace funcol::tools {

inline constexpr int kMaxLaunchedRanks = 1024;

enum class RankOutput {
  // Passed on a line at a time, so that ranks never share a line.
  kLines,
  // The same, with "[rank] " before each line.
  kLabelledLines,
  // Ranks inherit standard output and error, and so can see a terminal.
  kInherit,
};

struct LaunchOptions {
  // On this node.
  int ranks = 1;
  // The program, looked up in PATH, and its arguments. No shell reads them.
  std::vector<std::string> command = {};
  // Set in every rank, on top of this process's environment.
  std::vector<std::pair<std::string, std::string>> environment = {};
  RankOutput output = RankOutput::kLines;
  // Where node 0 serves the store; an IPv6 address has no brackets. With one node, port 0 takes a
  // free one. The store's secret is FUNCOL_JOB_SECRET.
  std::string host = "127.0.0.1";
  int port = 0;
  // Each node has a launcher of its own, and this one is `node`.
  int nodes = 1;
  int node = 0;
  // How long it waits for the others to start.
  absl::Duration join_timeout = absl::Minutes(10);
  // After a rank fails, how long the rest have to report their own errors; and then again from
  // SIGTERM to SIGKILL.
  absl::Duration failure_grace = absl::Seconds(2);
  // After the launcher is told to stop and passes that on, how long the ranks have to end.
  absl::Duration stop_grace = absl::Seconds(10);
};

struct RankFailure {
  int rank = -1;
  int exit_status = 0;
  // The signal that killed the rank, or 0 if it exited.
  int signal = 0;
};

struct LaunchResult {
  // Whether every rank here exited with status 0, and no other node is known to have failed.
  bool ok = false;
  // The first rank to fail, or -1, with its exit status or else the signal that killed it.
  int failed_rank = -1;
  int exit_status = 0;
  int signal = 0;
  // Ranks that failed after it, in order, without the launcher having ended them.
  std::vector<RankFailure> later_failures = {};
  // SIGINT, SIGTERM, SIGHUP or SIGQUIT if one told the launcher to stop, and otherwise 0.
  int stop_signal = 0;
  // The job's first failure, if that was on another node.
  std::string other_nodes_failure = {};
};

// Runs this node's share of a job, and on node 0 its store. Returns when the ranks and all their
// descendants have ended. A rank that fails is a result, and a job that cannot start is an error: a
// kInvalidArgument if the options or the program are at fault.
//
// It handles this process's signals meanwhile and restores them after, so calls must not overlap.
// The signal that stopped the job cannot kill the caller for a second more, so that it can report.
absl::StatusOr<LaunchResult> launch(const LaunchOptions& options);

// For a result that is not ok, such as "rank 1 exited with status 7".
std::string describe_failure(const LaunchResult& result);

// For a command that ends with its job: prints what went wrong, if anything, and gives the exit
// status. That is 128 plus the signal for a job that was stopped, and SIGINT is raised again.
int exit_status_for(const absl::StatusOr<LaunchResult>& result);

// The path of the running program.
absl::StatusOr<std::string> own_executable();

// Whether this process is a rank already. A Slurm step of one task is just a place to run in.
bool started_by_launcher();

}  // namespace funcol::tools
