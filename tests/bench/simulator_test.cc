// Checks the results and the reports. The simulator's times mean nothing.
#include <cmath>

#include "bench/run_bench.h"

namespace funcol::test {
namespace {

ProcessResult bench_on_gpus(Strings flags) {
  flags.insert(flags.end(), {"--backend", "nccl", "--threads", "--iters", "2"});
  return bench(flags);
}

TEST_CASE("every collective checks clean on a GPU, through funcol and directly") {
  for (const std::string& collective : kCollectives) {
    const ProcessResult result = bench_on_gpus(
        {collective, "-n", "3", "-b", "8", "-e", "8K", "-f", "1024", "-r", "1", "--json"});
    INFO(result);
    REQUIRE(result.exit_status == 0);
    const Json report = Json::parse(result.out);
    CHECK(report.at("backend") == "nccl");
    CHECK(report.at("device") == "funcol simulator");
    CHECK(report.at("results").at(0).at("packing").is_null());
    const Json& row = report.at("results").at(1);
    const Json& direct = row.at("direct");
    const Json& packing = row.at("packing");
    CHECK(direct.at("wrong") == 0);
    CHECK(packing.at("wrong") == 0);
    const auto agree = [](double left, double right) { return std::abs(left - right) < 1e-6; };
    const auto number = [](const Json& object, const char* key) {
      return object.at(key).get<double>();
    };
    CHECK(agree(number(direct, "extra_host_us"),
                number(direct, "funcol_host_us") - number(direct, "host_us")));
    CHECK(agree(number(direct, "bandwidth_ratio"),
                number(row.at("out_of_place"), "algbw") / number(direct, "algbw")));
    CHECK(agree(number(packing, "bandwidth_ratio"),
                number(packing, "kernel_bw") / number(packing, "copy_bw")));
  }
}

TEST_CASE("every reduction checks clean on a GPU, and directly where NCCL has it") {
  Strings flags = {"-n",  "3",  "-b",  "512", "-e", "512",   "-d",
                   "all", "-o", "all", "-w",  "0",  "--json"};
  if (GENERATE(false, true)) flags.emplace_back("--native");
  const ProcessResult result = bench_on_gpus(flags);
  INFO(result.err);
  REQUIRE(result.exit_status == 0);
  const Json rows = Json::parse(result.out).at("results");
  CHECK(rows.size() == 91);
  for (const Json& row : rows) {
    const bool bitwise = row.at("redop").get<std::string>().starts_with('b');
    const bool nccl_lacks_type =
        row.at("type") == "bool" || row.at("type") == "int16" || row.at("type") == "uint16";
    CHECK(row.at("direct").is_null() == (bitwise || nccl_lacks_type));
  }
}

TEST_CASE("moves between layouts check clean on a GPU, and its bundle can judge them") {
  const ProcessResult result = bench_on_gpus({"--layouts", "-n", "4", "-b", "64K"});
  const ProcessResult judged = run_process(
      {"awk", "-v", "ranks=4", "-v", "gpus=4", "-f", TARGETS_SCRIPT}, {.input = result.out});
  INFO(result << judged);
  CHECK(result.exit_status == 0);
  CHECK(contains(result.out, "N/A    N/A       0\n"));
  CHECK_FALSE((contains(result.out, " met ") || contains(result.out, "MISSED")));
  CHECK(judged.exit_status == 0);
  CHECK(contains(judged.out, "unshard time over its bare collective's"));
  CHECK(contains(judged.out, "reshard time over its bare collective's"));
}

TEST_CASE("the kernels check clean, the bundle can judge them, and their check can fail") {
  const ProcessResult result = bench({"--kernels", "-b", "300001", "--iters", "1"});
  const ProcessResult judged = run_process(
      {"awk", "-v", "ranks=1", "-v", "gpus=1", "-f", TARGETS_SCRIPT}, {.input = result.out});
  INFO(result << judged);
  CHECK(result.exit_status == 0);
  CHECK(contains(result.out, "on funcol simulator"));
  CHECK(contains(judged.out, "transpose_16bit over a device copy"));

  const ProcessResult damaged =
      bench({"--kernels", "-b", "256K", "--iters", "1", "--inject", "corrupt", "--json"});
  CHECK(damaged.exit_status == 1);
  const Json report = Json::parse(damaged.out);
  CHECK(report.at("wrong") == report.at("results").size());
  CHECK(bench({"--kernels", "-b", "1K"}).exit_status == 2);
  CHECK(bench({"--kernels", "-n", "2"}).exit_status == 2);
}

TEST_CASE("--kernels exits 1 for a failed CUDA call, and 2 where it cannot start") {
  const auto kernels = [](const std::string& bytes, const char* variable, const char* value) {
    return bench({"--kernels", "-b", bytes}, {"env", std::string(variable) + '=' + value});
  };
  const ProcessResult exhausted = kernels("8M", "FUNCOL_SIM_MEMORY_MIB", "1");
  INFO(exhausted);
  CHECK(exhausted.exit_status == 1);
  CHECK(exhausted.out.empty());
  CHECK(kernels("1M", "FUNCOL_SIM_DEVICES", "0").exit_status == 2);
  CHECK(bench({"--kernels", "-b", "1T"}).exit_status == 2);
  CHECK(bench({"--kernels", "-b", "lots"}).exit_status == 2);
}

TEST_CASE("each of the five timed candidates has a check that can fail") {
  const ProcessResult result = bench_on_gpus({"-b", "8K", "-e", "8K", "--inject", "corrupt"});
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(contains(result.out, "backend: nccl  device: funcol simulator"));
  CHECK(contains(result.out, "against direct NCCL calls"));
  CHECK(contains(result.out, ": 5 FAILED\n"));
}

}  // namespace
}  // namespace funcol::test
