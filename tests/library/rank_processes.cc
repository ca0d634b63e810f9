#include "rank_processes.h"

#include <absl/strings/str_replace.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "base/status.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

using detail::text;

constexpr char kRankMarker[] = "FUNCOL_TEST_AS_RANK";

// An exit status of 0 alone could also mean that no test case ran.
std::string pass_line(int rank) { return text("rank ", rank, " got through its body\n"); }

std::vector<std::string> this_test_case() {
  const std::string name = Catch::getResultCapture().getCurrentTestName();
  return {std::filesystem::read_symlink("/proc/self/exe"),
          absl::StrReplaceAll(name, {{",", "\\,"}})};
}

}  // namespace

bool as_rank(RankBody body) {
  if (std::getenv(kRankMarker) == nullptr) return false;
  const ProcessGroup world = ok(init({.timeout = absl::Seconds(60), .backend = "shm"}));
  body(world);
  std::cout << pass_line(world.rank()) << std::flush;
  return true;
}

void launch_ranks(int size, const std::vector<std::string>& wrapper) {
  std::vector<std::string> command = wrapper;
  command.insert(command.end(), {FUNCOL_COMMAND, "run", "-n", text(size), "--"});
  for (const std::string& word : this_test_case()) command.push_back(word);
  const ProcessResult result =
      run_process(command, {.environment = {{kRankMarker, "1"}}, .timeout = absl::Minutes(4)});
  for (int rank = 0; rank < size; ++rank) require_rank_passed(result, rank);
}

void on_processes(int size, RankBody body, const std::vector<std::string>& wrapper) {
  if (!as_rank(body)) launch_ranks(size, wrapper);
}

std::vector<std::unique_ptr<Subprocess>> start_ranks_by_hand(int size) {
  const int port = reserve_port();
  std::vector<std::unique_ptr<Subprocess>> ranks(size);
  // Rank 0 comes last, so that the others may find no store at first.
  for (int rank = size - 1; rank >= 0; --rank) {
    const ProcessOptions options = {.environment = {{kRankMarker, "1"},
                                                    {"RANK", text(rank)},
                                                    {"WORLD_SIZE", text(size)},
                                                    {"MASTER_ADDR", "127.0.0.1"},
                                                    {"MASTER_PORT", text(port)}}};
    ranks[rank] = std::make_unique<Subprocess>(this_test_case(), options);
  }
  return ranks;
}

void require_rank_passed(const ProcessResult& result, int rank) {
  INFO(result);
  REQUIRE(result.exit_status == 0);
  REQUIRE(contains(result.out, pass_line(rank)));
}

}  // namespace funcol::test
