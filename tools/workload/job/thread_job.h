#pragma once

#include <future>
#include <string>
#include <thread>

#include "workload/job/own_job.h"

namespace funcol::tools {

// Ranks that are threads of this process. A rank that crashes takes the driver with it, and a rank
// that never ends is left behind.
class ThreadJob final : public OwnJob {
 public:
  using OwnJob::OwnJob;
  ~ThreadJob() override;

 private:
  absl::StatusOr<MessageSocket> start_ranks(int ranks) override;
  std::string await_ranks(absl::Duration grace) override;

  // Starts the ranks' threads and waits for them.
  std::thread parent_;
  std::future<absl::Status> outcome_;
};

}  // namespace funcol::tools
