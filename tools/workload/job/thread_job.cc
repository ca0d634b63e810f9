#include "workload/job/thread_job.h"

#include <exception>
#include <utility>

#include "base/status.h"
#include "funcol/process_group/thread_ranks.h"

namespace funcol::tools {
namespace {

absl::Status run_ranks(int ranks, const JobOptions& options, const MessageSocket& driver) {
  bool greeted = false;
  const auto body = [&](const ProcessGroup& world) {
    if (world.rank() == 0) greeted = true;
    return serve(world, options, driver);
  };
  try {
    const absl::Status status = run_ranks_as_threads(
        ranks, body, {.timeout = options.verdict_timeout(), .backend = options.backend});
    return greeted ? status : greet(driver, status);
  } catch (const std::exception& error) {
    return absl::UnknownError(error.what());
  }
}

}  // namespace

ThreadJob::~ThreadJob() { end_ranks(kGraceAfterLoss); }

absl::StatusOr<MessageSocket> ThreadJob::start_ranks(int ranks) {
  FUNCOL_ASSIGN_OR_RETURN(auto ends, MessageSocket::make_pair());
  std::promise<absl::Status> ended;
  outcome_ = ended.get_future();
  // The thread owns all that it uses, in case it is left behind.
  parent_ = std::thread(
      [ranks, options = options(), driver = std::move(ends.second),
       ended = std::move(ended)]() mutable { ended.set_value(run_ranks(ranks, options, driver)); });
  return std::move(ends.first);
}

std::string ThreadJob::await_ranks(absl::Duration grace) {
  if (outcome_.wait_for(absl::ToChronoMilliseconds(grace)) != std::future_status::ready) {
    parent_.detach();
    return "the ranks' threads did not end";
  }
  parent_.join();
  return std::string(outcome_.get().message());
}

}  // namespace funcol::tools
