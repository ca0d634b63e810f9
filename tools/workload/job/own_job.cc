#include "workload/job/own_job.h"

#include "base/status.h"

namespace funcol::tools {
namespace {

using detail::text;
using enum Verdict::Kind;

// A status code, and then its message or else the backend, a space and the device.
absl::StatusOr<Platform> decode_greeting(const std::string& message) {
  const absl::Status status(static_cast<absl::StatusCode>(message.at(0)), message.substr(1));
  if (!status.ok()) return status;
  const size_t space = message.find(' ');
  return Platform{message.substr(1, space - 1), message.substr(space + 1)};
}

}  // namespace

absl::Status greet(const MessageSocket& driver, const absl::StatusOr<Platform>& start) {
  const std::string words =
      start.ok() ? text(start->backend, " ", start->device) : text(start.status().message());
  return driver.send(static_cast<char>(start.status().code()) + words);
}

void lead_cases(CaseRunner& runner, const MessageSocket& driver) {
  while (true) {
    const absl::StatusOr<std::string> line = driver.receive(absl::InfiniteDuration());
    if (!line.ok() || !driver.send(encode(runner.lead(*line))).ok()) break;
  }
  runner.dismiss();
}

absl::Status serve(const ProcessGroup& world, const JobOptions& options,
                   const MessageSocket& driver) {
  CaseRunner runner(world, options);
  if (world.rank() != 0) {
    runner.follow().IgnoreError();
    return absl::OkStatus();
  }
  FUNCOL_RETURN_IF_ERROR(greet(driver, platform_of(world)));
  lead_cases(runner, driver);
  return absl::OkStatus();
}

absl::StatusOr<Platform> OwnJob::start(int ranks) {
  ranks_ = ranks;
  FUNCOL_ASSIGN_OR_RETURN(to_leader_, start_ranks(ranks));
  const absl::StatusOr<std::string> greeting =
      to_leader_->receive_until_interrupted(options_.verdict_timeout());
  if (absl::IsCancelled(greeting.status())) end_ranks(absl::ZeroDuration());
  absl::StatusOr<Platform> platform =
      greeting.ok() ? decode_greeting(*greeting) : greeting.status();
  if (!platform.ok()) {
    return absl::Status(
        platform.status().code(),
        "cannot start the ranks: " + explain_loss(text(platform.status().message())));
  }
  on_gpu_ = platform->device != to_string(Device::cpu());
  return platform;
}

Verdict OwnJob::run(std::string_view line) {
  if (!to_leader_) {
    if (const absl::Status status = start(ranks_).status(); !status.ok()) {
      return verdict_of(absl::IsCancelled(status) ? kInterrupted : kLostRank, status);
    }
  }
  // Rank 0 answers for any other rank that stalls, so this limit is for rank 0 itself.
  const absl::Duration limit = 2 * options_.verdict_timeout();
  const absl::Status sent = to_leader_->send(line, limit);
  const absl::StatusOr<std::string> reply =
      sent.ok() ? to_leader_->receive_until_interrupted(limit) : sent;
  if (absl::IsCancelled(reply.status())) {
    end_ranks(absl::ZeroDuration());
    return verdict_of(kInterrupted, reply.status());
  }
  Verdict verdict = reply.ok() ? decode_verdict(*reply) : Verdict{kLostRank};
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

absl::Status OwnJob::stop() {
  const std::string problem = end_ranks(options_.verdict_timeout());
  if (problem.empty()) return absl::OkStatus();
  return absl::UnavailableError(text("after the last case for ", ranks_, " ranks: ", problem));
}

std::string OwnJob::end_ranks(absl::Duration grace) {
  if (!to_leader_) return "";
  to_leader_.reset();
  return await_ranks(grace);
}

std::string OwnJob::explain_loss(const std::string& symptom) {
  const std::string account = end_ranks(kGraceAfterLoss);
  if (account.empty()) return symptom.empty() ? "rank 0 ended without a verdict" : symptom;
  return symptom.empty() ? account : text(account, " (", symptom, ")");
}

}  // namespace funcol::tools
