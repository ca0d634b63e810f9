#pragma once

#include <optional>
#include <string>
#include <utility>

#include "workload/job/channel.h"
#include "workload/job/crew.h"
#include "workload/job/job.h"

namespace funcol::tools {

// Ranks that the driver starts, and starts again when they are lost. It talks to their rank 0.
class OwnJob : public Job {
 public:
  explicit OwnJob(JobOptions options) : options_(std::move(options)) {}
  OwnJob(const OwnJob&) = delete;
  OwnJob& operator=(const OwnJob&) = delete;

  std::optional<int> fixed_size() const override { return std::nullopt; }
  absl::StatusOr<Platform> start(int ranks) override;
  Verdict run(std::string_view line) override;
  bool restarts() const override { return true; }
  absl::Status stop() override;

 protected:
  // After a loss, how long the survivors have to end by themselves.
  static constexpr absl::Duration kPatienceAfterLoss = absl::Seconds(5);

  const JobOptions& options() const { return options_; }
  // Tells any ranks to end, and gives what `await_ranks` does. A destructor must call it.
  std::string wind_up(absl::Duration patience);

 private:
  // Each rank is to call `serve` with the other end of the result.
  virtual absl::StatusOr<Channel> start_ranks(int ranks) = 0;
  // Waits up to `patience` for the ranks to end, and says what went wrong, if anything.
  virtual std::string await_ranks(absl::Duration patience) = 0;

  // For a job that has fallen apart: ends it, and puts the ranks' account before `symptom`.
  std::string explain_loss(const std::string& symptom);

  JobOptions options_;
  int ranks_ = 0;
  bool on_gpu_ = false;
  // Unset while no ranks run.
  std::optional<Channel> to_leader_;
};

// Rank 0's first message to the driver, which says how starting went.
absl::Status greet(const Channel& driver, const absl::StatusOr<Platform>& start);

// On rank 0: runs the driver's cases until it hangs up, and then dismisses the crew.
void lead_cases(Crew& crew, const Channel& driver);

// A rank's side: greets, and runs cases until the driver hangs up. The only error is a failure to
// greet, since the driver reports the rest.
absl::Status serve(const ProcessGroup& world, const JobOptions& options, const Channel& driver);

}  // namespace funcol::tools
