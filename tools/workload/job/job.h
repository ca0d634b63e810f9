// Ranks that run cases. One process, the driver, hands each case's line to rank 0, which passes the
// line on and collects the verdicts. So the driver alone reads files, keeps time and reports.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <optional>
#include <string>
#include <string_view>

#include "common/platform.h"
#include "workload/job/verdict.h"

namespace funcol::tools {

inline constexpr const char* kDriverSocketFlag = "--driver-socket";

struct JobOptions {
  std::string backend = {};
  // For the cases' calls.
  absl::Duration timeout = absl::Minutes(1);
  // Whether the ranks are threads of this process.
  bool threads = false;
  // Where cases that save get their temporary folders; TMPDIR if empty.
  std::string shared_folder = {};
  // The subcommand that ranks are started with.
  std::string command = {};
  // In a rank that a driver started, the inherited socket that leads to the driver.
  int driver_socket = -1;

  // How long a rank waits for the other ranks' verdicts. Those ranks may have had timeouts of their
  // own.
  absl::Duration verdict_timeout() const { return 2 * timeout + absl::Seconds(10); }
};

class Job {
 public:
  virtual ~Job() = default;

  // The number of ranks, if a launcher has fixed the number. Such a job can run no case after it
  // has lost a rank; any other job starts new ranks.
  virtual std::optional<int> fixed_size() const = 0;
  // Starts `ranks` ranks, unless the size is fixed. See is_bad_request for its errors.
  virtual absl::StatusOr<Platform> start(int ranks) = 0;
  // A case for fewer ranks than the job has runs on the lowest ranks. After a verdict that is
  // `interrupted`, only `stop` may follow.
  virtual Verdict run(std::string_view line) = 0;
  // Ends what `start` started. An error means that a rank did not end well.
  virtual absl::Status stop() = 0;
};

// Returns the process's exit status. Under a launcher, rank 0 calls `drive` and the other ranks run
// its cases. Otherwise this process calls `drive`, with a job that starts its ranks as threads or
// as copies of this program.
int with_job(const JobOptions& options, absl::FunctionRef<int(Job&)> drive);

}  // namespace funcol::tools
