#include "worker_job.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include "base/deadline.h"
#include "base/status.h"
#include "bench/require.h"

namespace funcol::tools::speed {
namespace {

constexpr absl::Duration kRequestLimit = absl::Seconds(60);
constexpr absl::Duration kExitLimit = absl::Seconds(10);

void require_success(bool succeeded, const char* action) {
  if (!succeeded) require(detail::system_error(action, errno));
}

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}

pid_t start_launcher(std::vector<std::string>& command) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  const pid_t child = fork();
  require_success(child >= 0, "starting a launcher");
  if (child > 0) return child;
  // Without the driver, the ranks would sleep for ever.
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  // Standard output is kept for the tables.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  execvp(arguments[0], arguments.data());
  std::perror(arguments[0]);
  _exit(127);
}

}  // namespace

WorkerJob::WorkerJob(std::vector<std::string> command, int ranks)
    : file_(memfd_create("mailbox", MFD_CLOEXEC)) {
  require_success(file_.valid() && ftruncate(file_.get(), sizeof(Mailbox)) == 0,
                  "making a mailbox");
  void* memory = mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  require_success(memory != MAP_FAILED, "mapping a mailbox");
  mailbox_ = new (memory) Mailbox{.ranks = ranks, .oversubscribed = ranks > usable_cores()};
  for (sem_t& start : mailbox_->start) sem_init(&start, /*pshared=*/1, 0);
  sem_init(&mailbox_->finished, /*pshared=*/1, 0);
  // Launchers do not pass descriptors on.
  command.push_back(detail::text("/proc/", getpid(), "/fd/", file_.get()));
  launcher_ = start_launcher(command);
}

WorkerJob::~WorkerJob() {
  request({}, 0);
  if (!ends_within(kExitLimit)) terminate();
  munmap(mailbox_, sizeof(Mailbox));
}

absl::StatusOr<std::vector<double>> WorkerJob::time(const Cell& cell, int rounds) {
  request(cell, rounds);
  FUNCOL_RETURN_IF_ERROR(await_ranks());
  std::vector<double> microseconds(rounds);
  for (int round = 0; round < rounds; ++round) {
    Mailbox::Interval all = mailbox_->times[0][round];
    for (int rank = 1; rank < mailbox_->ranks; ++rank) {
      const Mailbox::Interval& own = mailbox_->times[rank][round];
      all = {std::min(all.start, own.start), std::max(all.end, own.end)};
    }
    microseconds[round] = 1e-3 * static_cast<double>(all.end - all.start);
  }
  return microseconds;
}

void WorkerJob::request(const Cell& cell, int rounds) {
  mailbox_->cell = cell;
  mailbox_->rounds = rounds;
  for (int rank = 0; rank < mailbox_->ranks; ++rank) sem_post(&mailbox_->start[rank]);
}

absl::Status WorkerJob::await_ranks() {
  const detail::Deadline deadline(kRequestLimit);
  for (int finished = 0; finished < mailbox_->ranks;) {
    const timespec soon = absl::ToTimespec(absl::Now() + absl::Milliseconds(200));
    if (sem_timedwait(&mailbox_->finished, &soon) == 0) {
      ++finished;
    } else if (ends_within(absl::ZeroDuration())) {
      return absl::AbortedError("its job ended");
    } else if (deadline.passed()) {
      terminate();
      return absl::DeadlineExceededError(detail::text("it did not finish in ", kRequestLimit));
    }
  }
  return absl::OkStatus();
}

bool WorkerJob::ends_within(absl::Duration limit) {
  const detail::Deadline deadline(limit);
  while (launcher_ != 0 && waitpid(launcher_, nullptr, WNOHANG) == 0) {
    if (deadline.passed()) return false;
    absl::SleepFor(absl::Milliseconds(5));
  }
  launcher_ = 0;
  return true;
}

void WorkerJob::terminate() {
  // A launcher that gets SIGTERM ends its ranks.
  for (const int signal : {SIGTERM, SIGKILL}) {
    kill(launcher_, signal);
    if (ends_within(kExitLimit)) return;
  }
}

}  // namespace funcol::tools::speed
