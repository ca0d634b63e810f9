#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>
#include <sys/types.h>

#include <string>
#include <vector>

#include "base/file_descriptor.h"
#include "mailbox.h"

namespace funcol::tools::speed {

// A running job of workers, as the comparison's driver sees it. Its ranks sleep between requests.
class WorkerJob {
 public:
  // `command` starts all `ranks` workers, and gets the mailbox's path as one more argument.
  WorkerJob(std::vector<std::string> command, int ranks);
  WorkerJob(const WorkerJob&) = delete;
  WorkerJob& operator=(const WorkerJob&) = delete;
  ~WorkerJob();

  // The microseconds of each round, from the first rank's start to the last rank's finish. After an
  // error the job has ended.
  absl::StatusOr<std::vector<double>> time(const Cell& cell, int rounds);

 private:
  void request(const Cell& cell, int rounds);
  absl::Status await_ranks();
  bool ends_within(absl::Duration limit);
  void terminate();

  detail::FileDescriptor file_;
  Mailbox* mailbox_ = nullptr;
  // 0 once it has been reaped.
  pid_t launcher_ = 0;
};

}  // namespace funcol::tools::speed
