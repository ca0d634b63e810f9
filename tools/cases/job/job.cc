#include "cases/job/job.h"

#include <utility>

#include "base/status.h"
#include "base/variable.h"
#include "cases/job/channel.h"
#include "cases/job/crew.h"
#include "cases/job/interruption.h"
#include "cases/job/launched_job.h"
#include "cases/job/thread_job.h"
#include "cli/command.h"
#include "funcol/process_group/init.h"
#include "launch/launcher.h"
#include "runtime/launchers.h"

namespace funcol::tools {
namespace {

// Another launcher's job, seen from its rank 0.
class JoinedJob : public Job {
 public:
  JoinedJob(Crew& crew, const ProcessGroup& world) : crew_(crew), world_(world) {}

  std::optional<int> fixed_size() const override { return crew_.size(); }
  absl::StatusOr<Platform> start(int /*ranks*/) override { return platform_of(world_); }
  Verdict run(std::string_view line) override { return crew_.lead(line); }
  bool restarts() const override { return false; }
  absl::Status stop() override { return absl::OkStatus(); }

 private:
  Crew& crew_;
  const ProcessGroup& world_;
};

int join_job(const JobOptions& options, absl::FunctionRef<int(Job&)> drive) {
  const absl::StatusOr<ProcessGroup> world = init({.backend = options.backend});
  if (!world.ok()) {
    return complain(world.status(),
                    is_bad_request(world.status()) ? kExitBadUsage : kExitCheckFailed);
  }
  Crew crew(*world, options);
  if (world->rank() != 0) {
    // Rank 0's status speaks for the job: were this rank to fail first, it might not get to report.
    const absl::Status served = crew.follow();
    return served.ok() ? kExitGood : complain(served, kExitCheckFailed);
  }
  // Launchers stop a job when a rank dies, which is just when there is something to report.
  catch_interruptions();
  JoinedJob job(crew, *world);
  const int exit_status = drive(job);
  crew.dismiss();
  return exit_status;
}

// A rank of a LaunchedJob. Its driver reports every problem, so it says nothing and exits with 0,
// which leaves the launcher to name only a rank that crashed.
int serve_driver(const JobOptions& options) {
  const Channel driver{detail::FileDescriptor(options.channel)};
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
  if (options.channel >= 0) return serve_driver(options);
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
