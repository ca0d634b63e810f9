#include <cmath>

#include "base/status.h"
#include "bench/harness.h"
#include "bench/run_bench.h"
#include "funcol/process_group/thread_ranks.h"

namespace funcol::test {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

TEST_CASE("moves between layouts check clean, and need no more memory than input and result") {
  const Strings flags = GENERATE(Strings{}, Strings{"-n", "6", "--threads"}, Strings{"-n", "3"});
  Strings all = {"--layouts", "-b", "4M", "--iters", "2", "--json"};
  all.insert(all.end(), flags.begin(), flags.end());
  const ProcessResult result = bench(all);
  INFO(result);
  REQUIRE(result.exit_status == 0);
  const Json report = Json::parse(result.out);
  const int ranks = flags.empty() ? 8 : std::stoi(flags[1]);
  CHECK(report.at("ranks") == ranks);
  CHECK(report.at("wrong") == 0);
  REQUIRE(report.at("results").size() == 2);
  for (const Json& row : report.at("results")) {
    const Json& own = row.at("dtensor");
    CHECK(std::abs(row.at("time_ratio").get<double>() * row.at("bare").at("time_us").get<double>() -
                   own.at("time_us").get<double>()) < 1e-3);
    CHECK(own.at("apart_bytes") > ranks * row.at("size").get<int64_t>());
    CHECK(row.at("memory_ratio") >= 1.0);
    CHECK(row.at("memory_ratio") <= 1.1);
  }
  if (flags.empty()) {
    CHECK(contains(report.at("results").at(0).at("from").get<std::string>(),
                   "{replicate=2: R, shard=2: S(0), tp=2: S(1)}"));
  }
}

TEST_CASE("each move and each bare collective has a check that can fail") {
  const ProcessResult result = bench({"--layouts", "-n", "2", "-b", "64K", "--inject", "corrupt"});
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(contains(result.out, "\n  unshard       65536 "));
  CHECK(contains(result.err, "wrong values: 4"));
}

TEST_CASE("bench --layouts refuses what it cannot run") {
  const std::vector<Strings> misuses = {{"-n", "1", "at least 2 ranks"},
                                        {"-b", "1K", "needs -b of at least 131072"},
                                        {"-b", "lots", "-b: "},
                                        {"-b", "1T", "do not fit"},
                                        {"-d", "half", "excludes"}};
  for (const Strings& misuse : misuses) {
    const ProcessResult result = bench({"--layouts", misuse[0], misuse[1]});
    INFO(result);
    CHECK(result.exit_status == 2);
    CHECK(contains(result.err, misuse[2]));
  }
}

TEST_CASE("moves between meshes and lists check clean, with checks that can fail") {
  const auto [mode, rows, calls_in_a_row] =
      GENERATE(table<std::string, size_t, size_t>({{"--meshes", 3, 3}, {"--lists", 6, 2}}));
  const std::string ranks = GENERATE("2", "6");
  Strings flags = {mode,      "-n", ranks,   "-b", mode == "--meshes" ? "1M" : "1K",
                   "--iters", "1",  "--json"};
  const ProcessResult result = bench(flags);
  INFO(result);
  REQUIRE(result.exit_status == 0);
  const Json report = Json::parse(result.out);
  CHECK(report.at("wrong") == 0);
  REQUIRE(report.at("results").size() == rows);
  for (const Json& row : report.at("results")) CHECK(row.at("time_ratio") > 0);

  flags.insert(flags.end(), {"--inject", "corrupt"});
  const ProcessResult damaged = bench(flags);
  CHECK(damaged.exit_status == 1);
  CHECK(Json::parse(damaged.out).at("wrong") == rows * calls_in_a_row);
}

TEST_CASE("bench --meshes and --lists refuse what they cannot run") {
  const std::vector<Strings> misuses = {{"--meshes", "-n", "3", "an even number of ranks"},
                                        {"--meshes", "-b", "1K", "needs -b of at least 65536"},
                                        {"--lists", "-n", "1", "at least 2 ranks"},
                                        {"--lists", "-b", "8", "needs -b of at least 128"},
                                        {"--lists", "--json", "--meshes", "excludes"}};
  for (const Strings& misuse : misuses) {
    const ProcessResult result = bench({misuse[0], misuse[1], misuse[2]});
    INFO(result);
    CHECK(result.exit_status == 2);
    CHECK(contains(result.err, misuse[3]));
  }
}

TEST_CASE("the peak includes a temporary that is gone by the end, even one that was cached") {
  const auto allocate = [](int64_t bytes) { return Tensor::empty({bytes}, DType::kUInt8); };
  const auto work = [&]() -> absl::StatusOr<std::vector<Tensor>> {
    FUNCOL_ASSIGN_OR_RETURN(const Tensor temporary, allocate(4 * kMebibyte));
    FUNCOL_ASSIGN_OR_RETURN(const Tensor kept, allocate(kMebibyte));
    return std::vector{kept};
  };
  const int64_t limit = host_memory_stats().cache_limit;
  REQUIRE_OK(allocate(4 * kMebibyte).status());
  REQUIRE_OK(allocate(16 * kMebibyte).status());
  tools::bench::MemoryUse use;
  REQUIRE_OK(run_ranks_as_threads(1, [&](const ProcessGroup& world) -> absl::Status {
    const tools::bench::Harness harness = {.world = &world, .threads = true};
    FUNCOL_ASSIGN_OR_RETURN(use, harness.memory(work));
    return absl::OkStatus();
  }));
  CHECK(use.held / kMebibyte == 1);
  CHECK(use.peak / kMebibyte == 5);
  CHECK(host_memory_stats().cache_limit == limit);
}

TEST_CASE("--planning times plans and a dry run, and starts no job") {
  const ProcessResult result = bench({"--planning", "-n", "128", "--json"});
  INFO(result);
  REQUIRE(result.exit_status == 0);
  const Json report = Json::parse(result.out);
  CHECK(report.at("plans") == 64);
  CHECK(report.at("plan_worst_ms") >= report.at("plan_median_ms"));
  CHECK(report.at("groups").at(1) ==
        Json{{"group", "tp"}, {"calls", 100}, {"bytes_sent", 100LL * 2 * 7 * 2048 * 4096 * 2 / 8}});
  CHECK(bench({"--planning", "-n", "100"}).exit_status == 2);
  CHECK(bench({"--planning", "--layouts"}).exit_status == 2);
}

}  // namespace
}  // namespace funcol::test
