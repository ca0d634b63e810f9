#include <cmath>
#include <filesystem>

#include "bench/run_bench.h"
#include "support/temporary_directory.h"

namespace funcol::test {
namespace {

TEST_CASE("saves and loads check clean, in little memory, and leave no file") {
  const TemporaryDirectory folder;
  const ProcessResult result = bench({"--checkpoints", "--folder", folder.path(), "-b", "40M", "-w",
                                      "0", "--iters", "1", "--json"});
  INFO(result);
  REQUIRE(result.exit_status == 0);
  CHECK(std::filesystem::is_empty(folder.path()));
  const Json report = Json::parse(result.out);
  REQUIRE(report.at("results").size() == 5);
  CHECK(report.at("results").back().at("size") > 39 << 20);
  for (const Json& row : report.at("results")) {
    CAPTURE(row);
    CHECK(row.at("wrong") == 0);
    CHECK(std::abs(row.at("time_ratio").get<double>() * row.at("plain_time_us").get<double>() -
                   row.at("time_us").get<double>()) < 1e-3);
    const int64_t loaded = row.at("task") == "save" ? 0 : row.at("size").get<int64_t>();
    CHECK(std::abs(row.at("peak_bytes").get<int64_t>() - loaded) < 8 << 20);
  }
}

TEST_CASE("each save and load, and each plain write and read, has a check that can fail") {
  const TemporaryDirectory folder;
  const ProcessResult result = bench({"--checkpoints", "--folder", folder.path(), "-n", "3", "-b",
                                      "64K", "--iters", "1", "--inject", "corrupt"});
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(contains(result.out, "\n  reshard_cold "));
  CHECK(contains(result.err, "wrong values: 10"));
}

TEST_CASE("bench --checkpoints refuses what it cannot run") {
  const std::vector<Strings> misuses = {{"-b", "1K", "needs -b of at least 32768"},
                                        {"--backend", "net", "excludes"},
                                        {"-b", "100G", "do not fit"},
                                        {"--folder", "/dev/null/none", "--folder"},
                                        {"-d", "half", "excludes"}};
  for (const Strings& misuse : misuses) {
    const ProcessResult result = bench({"--checkpoints", misuse[0], misuse[1]});
    INFO(result);
    CHECK(result.exit_status == 2);
    CHECK(contains(result.err, misuse[2]));
  }
  CHECK(bench({"--folder", "."}).exit_status == 2);
}

}  // namespace
}  // namespace funcol::test
