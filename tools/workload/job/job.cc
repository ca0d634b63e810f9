#include "workload/job/job.h"

#include <cstdlib>
#include <future>
#include <utility>

#include "base/status.h"
#include "common/command.h"
#include "common/interruption.h"
#include "funcol/process_group/init.h"
#include "launch/launcher.h"
#include "workload/job/case_folder.h"
#include "workload/job/case_runner.h"
#include "workload/job/own_ranks.h"

namespace funcol::tools {
namespace {

using detail::text;
using enum Verdict::Kind;

// kCancelled means that the driver was interrupted.
absl::StatusOr<Verdict> request_verdict(const MessageSocket& leader, const CaseFolder& folder,
                                        std::string_view line, absl::Duration limit) {
  FUNCOL_RETURN_IF_ERROR(leader.send(text(folder.path(), '\0', line), limit));
  FUNCOL_ASSIGN_OR_RETURN(const std::string reply, leader.receive_until_interrupted(limit));
  return decode_verdict(reply);
}

// Ranks that the driver starts, and starts again when they are lost.
class OwnJob final : public Job {
 public:
  explicit OwnJob(const JobOptions& options) : options_(options) {}
  ~OwnJob() override { end_ranks(kGraceAfterLoss); }

  std::optional<int> fixed_size() const override { return std::nullopt; }

  absl::StatusOr<Platform> start(int ranks) override {
    size_ = ranks;
    const auto start_ranks = options_.threads ? start_rank_threads : start_rank_processes;
    FUNCOL_ASSIGN_OR_RETURN(ranks_, start_ranks(options_, ranks));
    const absl::StatusOr<std::string> greeting =
        ranks_->to_leader.receive_until_interrupted(options_.verdict_timeout());
    if (absl::IsCancelled(greeting.status())) end_ranks(absl::ZeroDuration());
    absl::StatusOr<Platform> platform =
        greeting.ok() ? decode_greeting(*greeting) : greeting.status();
    if (!platform.ok()) {
      const std::string cause = explain_loss(text(platform.status().message()));
      return absl::Status(platform.status().code(), "cannot start the ranks: " + cause);
    }
    on_gpu_ = platform->device != to_string(Device::cpu());
    return platform;
  }

  Verdict run(std::string_view line) override {
    const absl::Status started = ranks_ ? absl::OkStatus() : start(size_).status();
    if (absl::IsCancelled(started)) return verdict_of(kInterrupted, started);
    if (!started.ok()) return verdict_of(kLostRank, started);
    // Rank 0 answers for any other rank that stalls, so this limit is for rank 0 itself.
    const absl::Duration limit = 2 * options_.verdict_timeout();
    const CaseFolder folder(options_.shared_folder);
    const absl::StatusOr<Verdict> reply = request_verdict(ranks_->to_leader, folder, line, limit);
    if (absl::IsCancelled(reply.status())) {
      end_ranks(absl::ZeroDuration());
      return verdict_of(kInterrupted, reply.status());
    }
    Verdict verdict = reply.value_or(Verdict{kLostRank});
    if (absl::IsDeadlineExceeded(reply.status())) {
      verdict.message = text("rank 0 gave no verdict in ", limit);
    }
    // After a failed call, all of a rank's later calls on its GPU may fail.
    if (verdict.kind == kLostRank ||
        (on_gpu_ && (verdict.kind == kError || verdict.kind == kTimeout))) {
      verdict.message = explain_loss(verdict.message);
    }
    return verdict;
  }

  absl::Status stop() override {
    const std::string problem = end_ranks(options_.verdict_timeout());
    if (problem.empty()) return absl::OkStatus();
    return absl::UnavailableError(text("after the last case for ", size_, " ranks: ", problem));
  }

 private:
  // Says what went wrong, if anything.
  std::string end_ranks(absl::Duration grace) {
    if (!ranks_) return "";
    auto await_end = std::move(ranks_->await_end);
    ranks_.reset();
    return await_end(grace);
  }

  // For a job that has fallen apart: ends the ranks, and puts the ranks' account before `symptom`.
  std::string explain_loss(const std::string& symptom) {
    const std::string account = end_ranks(kGraceAfterLoss);
    if (account.empty()) return symptom.empty() ? "rank 0 ended without a verdict" : symptom;
    return symptom.empty() ? account : text(account, " (", symptom, ")");
  }

  const JobOptions& options_;
  int size_ = 0;
  bool on_gpu_ = false;
  // Unset while no ranks run.
  std::optional<OwnRanks> ranks_;
};

// Another launcher's job, seen from a thread of its rank 0.
class JoinedJob : public Job {
 public:
  JoinedJob(const JobOptions& options, MessageSocket to_leader, int size,
            absl::StatusOr<Platform> platform)
      : options_(options),
        to_leader_(std::move(to_leader)),
        size_(size),
        platform_(std::move(platform)) {}

  std::optional<int> fixed_size() const override { return size_; }
  absl::StatusOr<Platform> start(int /*ranks*/) override { return platform_; }
  Verdict run(std::string_view line) override {
    const CaseFolder folder(options_.shared_folder);
    const absl::StatusOr<Verdict> reply =
        request_verdict(to_leader_, folder, line, absl::InfiniteDuration());
    stuck_ = absl::IsCancelled(reply.status());
    return reply.ok() ? *reply : verdict_of(stuck_ ? kInterrupted : kLostRank, reply.status());
  }
  absl::Status stop() override { return absl::OkStatus(); }

  // Whether the ranks were left in a case.
  bool stuck() const { return stuck_; }

 private:
  const JobOptions& options_;
  MessageSocket to_leader_;
  int size_;
  absl::StatusOr<Platform> platform_;
  bool stuck_ = false;
};

// The driver has a thread of its own, so that it can report while this rank is stuck in a case.
int lead_joined_job(const JobOptions& options, CaseRunner& runner,
                    const absl::StatusOr<Platform>& platform, absl::FunctionRef<int(Job&)> drive) {
  auto ends = MessageSocket::make_pair();
  if (!ends.ok()) return complain(ends.status(), kExitCheckFailed);
  std::future<int> exit_status = std::async(std::launch::async, [&, size = runner.size()] {
    JoinedJob job(options, std::move(ends->first), size, platform);
    const int status = drive(job);
    // Reports are flushed, and a stuck rank cannot be torn down.
    if (job.stuck()) std::_Exit(status);
    return status;
  });
  // Declared after `exit_status`, so that unwinding closes the socket before waiting for the
  // driver.
  const MessageSocket driver = std::move(ends->second);
  runner.lead(driver);
  return exit_status.get();
}

int join_job(const JobOptions& options, absl::FunctionRef<int(Job&)> drive) {
  const absl::StatusOr<ProcessGroup> world = init({.backend = options.backend});
  if (!world.ok()) return complain_of_start(world.status());
  CaseRunner runner(*world, options);
  // Launchers stop a job when a rank dies, which is just when there is something to report. A
  // launcher signals every rank, and a rank that ended at once would fail the case in hand.
  catch_interruptions();
  // Once rank 0 has begun the run, a signal must find every rank catching it.
  if (const absl::Status ready = world->barrier({.timeout = options.verdict_timeout()}).wait();
      !ready.ok()) {
    return interruption() != 0 ? 128 + interruption() : complain(ready, kExitCheckFailed);
  }
  if (world->rank() == 0) return lead_joined_job(options, runner, platform_of(*world), drive);
  // Rank 0's status speaks for the job: were this rank to fail first, it might not get to report.
  const absl::Status served = runner.follow();
  return served.ok() ? kExitGood : complain(served, kExitCheckFailed);
}

}  // namespace

int with_job(const JobOptions& options, absl::FunctionRef<int(Job&)> drive) {
  if (options.driver_socket >= 0) return serve_driver(options);
  if (started_by_launcher()) {
    if (options.threads) return complain(detail::invalid(kThreadsUnderLauncher), kExitBadUsage);
    return join_job(options, drive);
  }
  OwnJob job(options);
  return drive(job);
}

}  // namespace funcol::tools
