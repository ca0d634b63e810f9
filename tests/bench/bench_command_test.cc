#include "bench/run_bench.h"

namespace funcol::test {
namespace {

TEST_CASE("every collective checks clean for every dtype and op") {
  for (const std::string& collective : kCollectives) {
    const ProcessResult result =
        bench({collective, "-n", "5", "-b", "8", "-e", "4K", "-f", "512", "-d", "all", "-o", "all",
               "-r", "3", "--iters", "1", "--json"});
    INFO(collective << ": " << result.err);
    REQUIRE(result.exit_status == 0);
    const Json report = Json::parse(result.out);
    CHECK(report.at("collective") == collective);
    CHECK(report.at("ranks") == 5);
    CHECK(report.at("wrong") == 0);
    CHECK(report.at("results").size() >= 22);
    const Json& last = report.at("results").back();
    CHECK(last.at("out_of_place").at("time_us") > 0);
    CHECK(last.at("in_place").is_null() ==
          (collective == "all_to_all" || collective == "sendrecv"));
  }
}

TEST_CASE("a damaged result is counted and exits 1") {
  for (const std::string& collective : kCollectives) {
    const ProcessResult result = bench({collective, "-b", "1K", "-e", "1K", "-r", "1", "-c", "3",
                                        "--inject", "corrupt", "--json"});
    INFO(result);
    CHECK(result.exit_status == 1);
    const Json row = Json::parse(result.out).at("results").at(0);
    CHECK(row.at("out_of_place").at("wrong") == 3);
    if (!row.at("in_place").is_null()) CHECK(row.at("in_place").at("wrong") == 3);
  }
}

TEST_CASE("the table's footer gives the verdict") {
  const ProcessResult good = bench({"-b", "64", "-e", "64", "-d", "float16", "-o", "product"});
  INFO(good);
  CHECK(good.exit_status == 0);
  CHECK(contains(good.out, "ranks: 2"));
  CHECK(contains(good.out, " 64            32      half    prod      -1 "));
  CHECK(contains(good.out, "# Out of bounds values : 0 OK\n# Avg bus bandwidth"));
  CHECK(contains(bench({"-b", "64", "-e", "64", "--inject", "corrupt"}).out, ": 2 FAILED\n"));
  CHECK(contains(bench({"-n", "1", "-b", "64", "-e", "64", "-c", "0"}).out, "values : N/A\n"));
}

TEST_CASE("under a launcher, bench joins that job") {
  const Strings launcher = {FUNCOL_COMMAND, "run", "-n", "3", "--"};
  const ProcessResult joined = bench({"-b", "64", "-e", "64", "--json"}, launcher);
  INFO(joined);
  CHECK(joined.exit_status == 0);
  CHECK(Json::parse(joined.out).at("ranks") == 3);
  CHECK(contains(bench({"-n", "20"}, launcher).err, "-n is 20, but the launcher started 3 ranks"));
  CHECK(contains(bench({"-b", "lots"}, launcher).err, "exited with status 2"));
}

TEST_CASE("bench runs its ranks as threads, and names where") {
  const ProcessResult result = bench({"-n", "3", "-b", "8K", "-e", "8K", "--threads", "--json"});
  INFO(result);
  CHECK(result.exit_status == 0);
  const Json report = Json::parse(result.out);
  CHECK(report.at("ranks") == 3);
  CHECK(report.at("backend") == "shm");
  CHECK(report.at("device") == "cpu");
  CHECK(report.at("results").at(0).at("direct").is_null());
  CHECK(bench({"-b", "64", "-e", "64", "--threads", "--inject", "corrupt"}).exit_status == 1);
}

TEST_CASE("bad usage of bench exits 2 and names the cause") {
  const std::vector<std::pair<Strings, std::string>> cases = {
      {{"allreduce"}, "all_reduce"},
      {{"barrier"}, "unknown collective"},
      {{""}, "unknown collective"},
      {{"-n", "0"}, "-n must be"},
      {{"-b", "lots"}, "-b: \"lots\""},
      {{"-e", "1K"}, "-b 32M is larger than -e 1K"},
      {{"-b", "0", "-f", "2"}, "-f cannot"},
      {{"-f", "0"}, "-f must"},
      {{"-i", "0"}, "-i must"},
      {{"-b", "1", "-i", "1"}, "over 10000 sizes"},
      {{"-n", "1024", "-b", "1T", "-e", "1T"}, "do not fit"},
      {{"-d", "uint24"}, "uint24"},
      {{"-o", "mulsum"}, "mulsum"},
      {{"-o", "band"}, "float32"},
      {{"broadcast", "-r", "2"}, "from 0 to 1"},
      {{"--iters", "0"}, "--iters"},
      {{"--backend", "pigeon"}, "pigeon"},
  };
  for (const auto& [flags, cause] : cases) {
    const ProcessResult result = bench(flags);
    INFO(result);
    CHECK(result.exit_status == 2);
    CHECK(contains(result.err, cause));
    CHECK(result.out.empty());
  }
}

}  // namespace
}  // namespace funcol::test
