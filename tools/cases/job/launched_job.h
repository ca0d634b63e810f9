#pragma once

#include <sys/types.h>

#include <string>
#include <utility>

#include "cases/job/channel.h"
#include "cases/job/job.h"

namespace funcol::tools {

// Ranks that this process starts and outlives, so that it can report any rank's crash and go on
// with new ones. The launcher blocks and handles signals, so it runs in a forked child; this
// process must have no other threads.
class LaunchedJob : public Job {
 public:
  explicit LaunchedJob(JobOptions options) : options_(std::move(options)) {}
  LaunchedJob(const LaunchedJob&) = delete;
  LaunchedJob& operator=(const LaunchedJob&) = delete;
  ~LaunchedJob() override;

  std::optional<int> fixed_size() const override { return std::nullopt; }
  absl::Status start(int ranks) override;
  Verdict run(std::string_view line) override;
  bool restarts() const override { return true; }
  absl::Status stop() override;

 private:
  absl::Status fork_launcher();
  // Waits for the ranks to end, ends them after `patience`, and says what went wrong, if anything.
  std::string wind_up(absl::Duration patience);
  // For a job that has fallen apart: ends it, and puts the launcher's account before `symptom`.
  std::string explain_loss(const std::string& symptom);

  JobOptions options_;
  int ranks_ = 0;
  // -1 while no ranks run.
  pid_t launcher_ = -1;
  Channel to_leader_;
  Channel from_launcher_;
};

// Rank 0's first message, which says how `init` went.
std::string encode_start(const absl::Status& status);

}  // namespace funcol::tools
