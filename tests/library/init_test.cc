#include <cstdlib>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "rank_processes.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/platform.h"

namespace funcol::test {
namespace {

using detail::text;
using Variables = std::map<std::string, std::string>;

// Calls init with only `variables` set, of those that it reads.
absl::StatusOr<ProcessGroup> init_with(const Variables& variables,
                                       const InitOptions& options = {}) {
  for (const char* name : job_variables()) unsetenv(name);
  for (const char* name : {"FUNCOL_TIMEOUT", "FUNCOL_BACKEND"}) unsetenv(name);
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  absl::StatusOr<ProcessGroup> world = init(options);
  for (const auto& variable : variables) unsetenv(variable.first.c_str());
  return world;
}

// The variables of rank 0 of two, except for `changes`.
Variables job_with(Variables changes) {
  changes.insert({{"RANK", "0"},
                  {"WORLD_SIZE", "2"},
                  {"MASTER_ADDR", "127.0.0.1"},
                  {"MASTER_PORT", text(reserve_port())},
                  {"FUNCOL_TIMEOUT", "300ms"}});
  return changes;
}

TEST_CASE("With no variables set, init gives a world of one") {
  const ProcessGroup world = ok(init_with({}));
  CHECK((world.rank() == 0 && world.size() == 1));
  CHECK(world.timeout() == absl::Minutes(10));
  CHECK(world != ok(init_with({})));
  expect_usable(world);
}

TEST_CASE("With only some variables set, init names the rest") {
  const absl::Status status = init_with({{"RANK", "0"}, {"MASTER_ADDR", "127.0.0.1"}}).status();
  expect_error(status, kRefused, {"WORLD_SIZE", "MASTER_PORT"});
  CHECK(contains(message_of(init_with({{"MASTER_PORT", "29500"}}).status()), "RANK"));
}

TEST_CASE("A bad variable is refused, with its name and value") {
  const std::vector<Variables::value_type> bad_values = {{"RANK", "first"},
                                                         {"RANK", "-1"},
                                                         {"RANK", "2"},
                                                         {"WORLD_SIZE", "0"},
                                                         {"WORLD_SIZE", "2.5"},
                                                         {"WORLD_SIZE", "99999999999"},
                                                         {"MASTER_PORT", "70000"},
                                                         {"MASTER_PORT", "http"},
                                                         {"FUNCOL_TIMEOUT", "soon"},
                                                         {"FUNCOL_TIMEOUT", "-3s"},
                                                         {"FUNCOL_BACKEND", "pigeon"}};
  for (const auto& [name, value] : bad_values) {
    CHECK_NOTHROW(expect_error(init_with(job_with({{name, value}})), kRefused, {name, value}));
  }
}

TEST_CASE("Options come before the environment, and bad ones are refused") {
  const Variables variables = {{"FUNCOL_TIMEOUT", "1m30s"}};
  CHECK(ok(init_with(variables)).timeout() == absl::Seconds(90));
  CHECK(ok(init_with(variables, {.timeout = absl::Seconds(7)})).timeout() == absl::Seconds(7));
  CHECK(ok(init_with({{"FUNCOL_BACKEND", "pigeon"}}, {.backend = "shm"})).backend() == "shm");
  expect_error(init_with({}, {.backend = "pigeon"}), kRefused, {"pigeon", "shm"});
  expect_error(init_with({}, {.rank = 3, .size = 2, .store = make_memory_store()}), kRefused,
               {"RANK, 3,"});
  expect_error(init_with({}, {.timeout = absl::Seconds(-1)}), kRefused, {"timeout"});
}

TEST_CASE("A backend refuses a device that it cannot work on") {
  CHECK_NOTHROW(expect_error(init_with({}, {.device = Device::cuda(0), .backend = "shm"}), kRefused,
                             {"the backend shm cannot work on cuda:0"}));
  CHECK_NOTHROW(expect_error(init_with({}, {.device = Device::cpu(), .backend = "nccl"}), kRefused,
                             {"the backend nccl cannot work on cpu"}));
}

TEST_CASE("init gives up on a rank that never comes, and names it") {
  CHECK_NOTHROW(
      expect_error(init_with(job_with({})), absl::StatusCode::kDeadlineExceeded, {"rank 1"}));
}

TEST_CASE("init names a store that is not there, and a port that is taken") {
  const std::string unserved = text(reserve_port());
  const absl::Status no_store =
      init_with(job_with({{"RANK", "1"}, {"MASTER_PORT", unserved}})).status();
  CHECK(contains(message_of(no_store), unserved));

  const TcpStoreServer other_job = ok(TcpStoreServer::listen());
  const std::string taken = text(other_job.port());
  CHECK(contains(message_of(init_with(job_with({{"MASTER_PORT", taken}})).status()), taken));
}

TEST_CASE("init takes the rank, size and store from the caller, again and again") {
  const std::shared_ptr<Store> store = make_memory_store();
  const auto play = [&](int rank) {
    for (int round = 0; round < 3; ++round) {
      expect_usable(
          ok(init({.rank = rank, .size = 2, .store = store, .timeout = absl::Seconds(30)})));
    }
  };
  std::future<void> other = std::async(std::launch::async, play, 1);
  CHECK_NOTHROW(play(0));
  CHECK_NOTHROW(other.get());
}

// Each further init makes a new world, while the first is still in use.
void use_several_worlds(const ProcessGroup& world) {
  EXPECT(text(world.rank()) == std::getenv("RANK") && world.size() == 3);
  for (int round = 0; round < 3; ++round) {
    const ProcessGroup another = ok(init({.timeout = world.timeout()}));
    EXPECT(another != world && another.rank() == world.rank());
    expect_usable(another);
    expect_usable(world);
  }
}

TEST_CASE("Processes join through the launcher's store, more than once") {
  on_processes(3, use_several_worlds);
}

TEST_CASE("With no launcher, processes join through rank 0's store, more than once") {
  if (as_rank(use_several_worlds)) return;
  const auto ranks = start_ranks_by_hand(3);
  for (int rank = 0; rank < 3; ++rank) require_rank_passed(ranks[rank]->wait(), rank);
}

}  // namespace
}  // namespace funcol::test
