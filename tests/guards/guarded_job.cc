#include "guarded_job.h"

#include <utility>

#include "base/status.h"
#include "support/catch.h"
#include "support/checks.h"
#include "support/platform.h"

namespace funcol::test {

using detail::text;

GuardedJob::GuardedJob(int size, StoreServer server, Variables variables)
    : size_(size), variables_(std::move(variables)), port_(reserve_port()) {
  if (server != StoreServer::kRankZero) store_ = ok(TcpStoreServer::listen({.port = port_}));
  variables_.insert({{"WORLD_SIZE", text(size)},
                     {"MASTER_ADDR", "127.0.0.1"},
                     {"MASTER_PORT", text(port_)},
                     {"FUNCOL_LAUNCHER_STORE", store_ ? text("127.0.0.1:", port_) : ""},
                     {"FUNCOL_JOB_ID", ""},
                     {"FUNCOL_LOG", ""},
                     {"FUNCOL_BACKEND", "shm"},
                     {"FUNCOL_TIMEOUT", "10m"}});
}

RankProcess GuardedJob::start(int rank, const std::vector<std::string>& arguments,
                              Variables changes) const {
  changes.insert(variables_.begin(), variables_.end());
  changes.emplace("RANK", text(rank));
  std::vector<std::string> command = arguments;
  command.insert(command.begin(), GUARDED_RANK);
  auto process = std::make_unique<Subprocess>(
      command,
      ProcessOptions{.environment = {changes.begin(), changes.end()}, .timeout = absl::Minutes(1)});
  REQUIRE(process->wait_for_output("starting"));
  return process;
}

std::vector<RankProcess> GuardedJob::start_all(
    const std::string& part, int special_rank,
    const std::vector<std::string>& special_arguments) const {
  std::vector<RankProcess> ranks(size_);
  for (int rank = size_ - 1; rank >= 0; --rank) {
    std::vector<std::string> arguments;
    if (rank == special_rank) arguments = special_arguments;
    arguments.insert(arguments.begin(), part);
    ranks[rank] = start(rank, arguments);
  }
  return ranks;
}

std::string outcome_of(const RankProcess& rank) {
  const ProcessResult result = rank->wait();
  INFO(result);
  REQUIRE(result.exit_status == 0);
  const std::string label = "outcome: ";
  const size_t start = result.out.find(label);
  REQUIRE(start != std::string::npos);
  const std::string lines = result.out.substr(start + label.size());
  return lines.substr(0, lines.size() - 1);
}

void require_parts(const std::string& outcome, const std::vector<std::string>& parts) {
  for (const std::string& part : parts) {
    CAPTURE(outcome, part);
    REQUIRE(contains(outcome, part));
  }
}

}  // namespace funcol::test
