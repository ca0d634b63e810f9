#pragma once

#include <optional>
#include <string>
#include <utility>

#include "workload/job/case_runner.h"
#include "workload/job/job.h"
#include "workload/job/message_socket.h"

namespace funcol::tools {

// Ranks that the driver starts, and starts again when they are lost. The driver talks only to rank
// 0.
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
  static constexpr absl::Duration kGraceAfterLoss = absl::Seconds(5);

  const JobOptions& options() const { return options_; }
  // Tells any ranks to end, and returns the result of `await_ranks`. A subclass's destructor must
  // call this.
  std::string end_ranks(absl::Duration grace);

 private:
  // Each rank is to call `serve` with the other end of the result.
  virtual absl::StatusOr<MessageSocket> start_ranks(int ranks) = 0;
  // Waits up to `grace` for the ranks to end, and says what went wrong, if anything.
  virtual std::string await_ranks(absl::Duration grace) = 0;

  // For a job that has fallen apart: ends the ranks, and puts the ranks' account before `symptom`.
  std::string explain_loss(const std::string& symptom);

  JobOptions options_;
  int ranks_ = 0;
  bool on_gpu_ = false;
  // Unset while no ranks run.
  std::optional<MessageSocket> to_leader_;
};

// Rank 0's first message to the driver, which says how starting went.
absl::Status greet(const MessageSocket& driver, const absl::StatusOr<Platform>& start);

// On rank 0: runs the driver's cases until the driver hangs up, and then dismisses the other ranks.
void lead_cases(CaseRunner& runner, const MessageSocket& driver);

// A rank's side: greets, and runs cases until the driver hangs up. The only error is a failure to
// greet, since the driver reports the rest.
absl::Status serve(const ProcessGroup& world, const JobOptions& options,
                   const MessageSocket& driver);

}  // namespace funcol::tools
