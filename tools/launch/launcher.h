#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <string>
#include <vector>

#include "launch/core_shares.h"
#include "launch/supervisor.h"

namespace funcol::tools {

inline constexpr int kMaxLaunchedRanks = 1024;

enum class RankOutput {
  // Passed on in such a way that ranks never share a line.
  kLines,
  // As kLines, with "[rank] " before each line.
  kLabelledLines,
  // Ranks inherit standard output and error, and so can see a terminal.
  kInherit,
};

struct LaunchOptions {
  // On this node.
  int ranks = 1;
  // The program, looked up in PATH, and its arguments. No shell reads them.
  std::vector<std::string> command = {};
  RankOutput output = RankOutput::kLines;
  // Where node 0 serves the store; an IPv6 address has no brackets. With one node, port 0 picks a
  // free port. The store's secret is FUNCOL_JOB_SECRET.
  std::string host = "127.0.0.1";
  int port = 0;
  // Each node has a launcher of its own. `node` is this launcher's.
  int nodes = 1;
  int node = 0;
  // How long a launcher waits for the other nodes' launchers to start.
  absl::Duration join_timeout = absl::Minutes(10);
  // After the launcher is told to stop and passes that on, how long the ranks have to end.
  absl::Duration stop_grace = absl::Seconds(10);
  // How often each rank is started again after it fails. The same on all nodes.
  int max_restarts = 0;
  Binding binding = Binding::kNone;
};

struct LaunchResult {
  // Whether every rank here exited with status 0, and no other node is known to have failed.
  bool ok = false;
  // The ranks that failed without the launcher having ended or restarted them, in order.
  std::vector<RankExit> failures = {};
  // The signal that told the launcher to stop (SIGINT, SIGTERM, SIGHUP or SIGQUIT), or 0.
  int stop_signal = 0;
  // The job's first failure, if it happened on another node.
  std::string other_nodes_failure = {};
  // The command that reads the flight records of the ranks that the launcher stopped, if any.
  std::string trace_command = {};
};

// Runs this node's share of a job, and on node 0 its store. Returns when the ranks and all their
// descendants have ended. A rank that fails is a result, and a job that cannot start is an error: a
// kInvalidArgument if the options or the program are at fault.
//
// This process's signal handlers are replaced until the return, so calls must not overlap.
// The signal that stopped the job cannot kill the caller for a second more, to leave time to
// report.
absl::StatusOr<LaunchResult> launch(const LaunchOptions& options);

// For a result that is not ok, such as "rank 1 exited with status 7".
std::string describe_failure(const LaunchResult& result);

// For a command that ends with its job: prints what went wrong, if anything, and returns the exit
// status, which is 128 plus the signal for a job that was stopped. SIGINT is raised again.
int exit_status_for(const absl::StatusOr<LaunchResult>& result);

// The path of the running program.
absl::StatusOr<std::string> own_executable();

// Whether this process is a rank already. A Slurm step of one task is just a place to run in.
bool started_by_launcher();

}  // namespace funcol::tools
