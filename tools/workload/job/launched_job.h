#pragma once

#include <sys/types.h>

#include <string>

#include "workload/job/own_job.h"

namespace funcol::tools {

// Ranks that this process starts and outlives, so that it can report any rank's crash and go on
// with new ranks. The launcher blocks and handles signals, so it runs in a forked child; this
// process must have no other threads.
class LaunchedJob final : public OwnJob {
 public:
  using OwnJob::OwnJob;
  ~LaunchedJob() override;

 private:
  absl::StatusOr<MessageSocket> start_ranks(int ranks) override;
  std::string await_ranks(absl::Duration grace) override;

  pid_t launcher_ = -1;
  MessageSocket from_launcher_;
};

}  // namespace funcol::tools
