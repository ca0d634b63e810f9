#include "workload/job/job.h"

#include <cstdlib>
#include <future>
#include <utility>

#include "base/status.h"
#include "base/variable.h"
#include "bootstrap/launchers.h"
#include "common/command.h"
#include "common/interruption.h"
#include "funcol/process_group/init.h"
#include "launch/launcher.h"
#include "workload/job/case_runner.h"
#include "workload/job/launched_job.h"
#include "workload/job/message_socket.h"
#include "workload/job/thread_job.h"

namespace funcol::tools {
namespace {

// Another launcher's job, seen from a thread of its rank 0.
class JoinedJob : public Job {
 public:
  JoinedJob(MessageSocket to_leader, int size, absl::StatusOr<Platform> platform)
      : to_leader_(std::move(to_leader)), size_(size), platform_(std::move(platform)) {}

  std::optional<int> fixed_size() const override { return size_; }
  absl::StatusOr<Platform> start(int /*ranks*/) override { return platform_; }
  Verdict run(std::string_view line) override {
    const absl::Status sent = to_leader_.send(line);
    const absl::StatusOr<std::string> reply =
        sent.ok() ? to_leader_.receive_until_interrupted(absl::InfiniteDuration()) : sent;
    if (reply.ok()) return decode_verdict(*reply);
    stuck_ = absl::IsCancelled(reply.status());
    return verdict_of(stuck_ ? Verdict::Kind::kInterrupted : Verdict::Kind::kLostRank,
                      reply.status());
  }
  bool restarts() const override { return false; }
  absl::Status stop() override { return absl::OkStatus(); }

  // Whether the ranks were left in a case.
  bool stuck() const { return stuck_; }

 private:
  MessageSocket to_leader_;
  int size_;
  absl::StatusOr<Platform> platform_;
  bool stuck_ = false;
};

// The driver has a thread of its own, so that it can report while this rank is stuck in a case.
int lead_joined_job(CaseRunner& runner, const absl::StatusOr<Platform>& platform,
                    absl::FunctionRef<int(Job&)> drive) {
  auto ends = MessageSocket::make_pair();
  if (!ends.ok()) return complain(ends.status(), kExitCheckFailed);
  std::future<int> exit_status = std::async(std::launch::async, [&, size = runner.size()] {
    JoinedJob job(std::move(ends->first), size, platform);
    const int status = drive(job);
    // Reports are flushed, and a stuck rank cannot be torn down.
    if (job.stuck()) std::_Exit(status);
    return status;
  });
  // Declared after `exit_status`, so that unwinding closes the socket before waiting for the
  // driver.
  const MessageSocket driver = std::move(ends->second);
  lead_cases(runner, driver);
  return exit_status.get();
}

int join_job(const JobOptions& options, absl::FunctionRef<int(Job&)> drive) {
  const absl::StatusOr<ProcessGroup> world = init({.backend = options.backend});
  if (!world.ok()) {
    return complain(world.status(),
                    is_bad_request(world.status()) ? kExitBadUsage : kExitCheckFailed);
  }
  CaseRunner runner(*world, options);
  // Launchers stop a job when a rank dies, which is just when there is something to report. A
  // launcher signals every rank, and a rank that ended at once would fail the case in hand.
  catch_interruptions();
  if (world->rank() == 0) return lead_joined_job(runner, platform_of(*world), drive);
  // Rank 0's status speaks for the job: were this rank to fail first, it might not get to report.
  const absl::Status served = runner.follow();
  return served.ok() ? kExitGood : complain(served, kExitCheckFailed);
}

// A rank of a LaunchedJob. The driver reports every problem, so the rank says nothing and exits
// with 0, which leaves the launcher to name only a rank that crashed.
int serve_driver(const JobOptions& options) {
  const MessageSocket driver{detail::FileDescriptor(options.driver_socket)};
  const std::optional<detail::Launcher> launcher = detail::find_launcher();
  const bool leads = launcher && detail::variable(launcher->rank) == "0";
  const absl::StatusOr<ProcessGroup> world = init({.backend = options.backend});
  if (!world.ok() && !leads) return kExitGood;
  const absl::Status told =
      world.ok() ? serve(*world, options, driver) : greet(driver, world.status());
  return told.ok() ? kExitGood : complain(told, kExitCheckFailed);
}

}  // namespace

int with_job(const JobOptions& options, absl::FunctionRef<int(Job&)> drive) {
  if (options.driver_socket >= 0) return serve_driver(options);
  if (started_by_launcher()) {
    if (options.threads) return complain(detail::invalid(kThreadsUnderLauncher), kExitBadUsage);
    return join_job(options, drive);
  }
  if (options.threads) {
    ThreadJob job(options);
    return drive(job);
  }
  LaunchedJob job(options);
  return drive(job);
}

}  // namespace funcol::tools
