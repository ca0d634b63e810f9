#include <filesystem>

#include "bench/run_nccl_tests.h"

namespace funcol::test {
namespace {

// So that a machine with GPUs runs the same tests.
const Strings kHideGpus = {"env", "FUNCOL_CUDA_LIBRARY=/nonexistent"};

ProcessResult on_host(const std::string& line, const Strings& before = {}) {
  Strings command = kHideGpus;
  command.insert(command.end(), before.begin(), before.end());
  return run_line(line, command);
}

TEST_CASE("each of nccl-tests' programs runs by its own name, and says that it timed the host") {
  const auto folder = std::filesystem::path(FUNCOL_COMMAND).parent_path();
  for (const std::string& program : kPrograms) {
    Strings command = kHideGpus;
    command.push_back(folder / program);
    for (const std::string& word : words_of("-b 8 -e 2k -f 16 -g 3 -n 20 -m 2 -r 1")) {
      command.push_back(word);
    }
    const ProcessResult result = run_process(command);
    check_clean(result, 3);
    CHECK(contains(result.out, "# funcol: 3 ranks, backend shm, device cpu\n# NO GPU IS USED"));
    CHECK(contains(result.out,
                   "# nThread 1 nGpus 3 minBytes 8 maxBytes 2048 step: 16(factor) "
                   "warmup iters: 1 iters: 20 agg iters: 2 validation: 1 graph: 0\n"));
    CHECK(contains(result.out, "# Collective test concluded: " + program));
    CHECK(contains(result.err, "host memory"));
  }
}

TEST_CASE("the ranks are processes times threads times GPUs") {
  const auto [processes, flags, ranks] = GENERATE(table<int, std::string, int>(
      {{0, "", 1}, {0, "-t 2 -g 3", 6}, {1, "-g 2", 2}, {3, "-g 1", 3}, {2, "-t 2 -g2", 8}}));
  const Strings launcher = {FUNCOL_COMMAND, "run", "-n", std::to_string(processes), "--"};
  const ProcessResult result = on_host("all_gather_perf -b 1K -e 1K -n 7 --json " + flags,
                                       processes == 0 ? Strings() : launcher);
  INFO(result);
  REQUIRE(result.exit_status == 0);
  const Json report = Json::parse(result.out);
  CHECK(report.at("ranks") == ranks);
  CHECK(report.at("iters") == 7);
  CHECK(report.at("wrong") == 0);
}

TEST_CASE("a launched script can run one benchmark after another") {
  const std::string script = R"("$0" "$@" -g 2 && "$0" "$@" -g 1 && "$0" "$@" -g 3)";
  check_clean(on_host("all_reduce_perf -b 64 -e 64 -n 2",
                      {FUNCOL_COMMAND, "run", "-n", "2", "--", "sh", "-c", script}),
              3);
}

TEST_CASE("the header says how each flag of the method was applied") {
  const auto [flags, line] = GENERATE(
      table<std::string, std::string>({{"-z 1 -m 2", "# -z 1: a wait and a timed barrier"},
                                       {"--blocking=2", "# -z 2: a wait follows"},
                                       {"-z 3 -m 2", "# -m 2: one coalesced call"},
                                       {"-a 0 -a 3", "# -a 3: times are the slowest rank's"},
                                       {"-G 2", "# -G 2: no CUDA graph is captured"},
                                       {"-C 1 -T 60 -R 0 -p 1", " cputime "}}));
  const ProcessResult result = on_host("all_reduce_perf -b 64 -e 64 -g 2 -n 2 " + flags);
  check_clean(result, 1);
  CHECK(contains(result.out, line));
}

TEST_CASE("-N repeats the sizes of each root, and -S adds the time of day") {
  const ProcessResult result = on_host("broadcast_perf -b 4 -e 8 -i 4 -g 2 -r all -N 2 -S 1");
  INFO(result);
  std::string order;
  for (const Strings& row : table_of(result)) {
    REQUIRE(row.size() == 15);
    order += row[4] + ':' + row[0] + ' ';
  }
  CHECK(order == "0:4 0:8 0:4 0:8 1:4 1:8 1:4 1:8 ");
}

TEST_CASE("a wrong value or too little bandwidth exits 1") {
  const std::string line = "all_reduce_perf -b 1K -e 1K -g 2 -m 3";
  const ProcessResult damaged = on_host(line + " --inject corrupt");
  CHECK(damaged.exit_status == 1);
  CHECK(contains(damaged.out, "values : 2 FAILED\n"));
  const ProcessResult slow = on_host(line, {"NCCL_TESTS_MIN_BW=1e9"});
  CHECK(slow.exit_status == 1);
  CHECK(contains(slow.out, " FAILED\n#\n"));
  CHECK(on_host(line, {"NCCL_TESTS_MIN_BW=0"}).exit_status == 0);
}

TEST_CASE("what cannot be honoured is refused by name") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"hypercube_perf", "no hypercube_perf"},
      {"all_reduce_perf -R 1", "-R (--local_register)"},
      {"all_reduce_perf --output_file out.json", "-J (--output_file)"},
      {"all_reduce_perf -o mulsum", "mulsum"},
      {"all_reduce_perf -g 0", "--ngpus"},
      {"all_reduce_perf -n 0", "--iters"},
      {"all_reduce_perf -a 4", "--average"},
      {"all_reduce_perf -t 100 -g 100", "-t times -g"},
      {"all_reduce_perf -n 100000 -G 100000", "-n times -m times -G"},
      {"all_reduce_perf -G 1 -z 1", "-z cannot be used with -G"},
      {"all_reduce_perf -b 1T -e 1T -m 100", "do not fit"},
      {"all_reduce_perf --backend pigeon", "pigeon"},
      {"all_reduce_perf --backend nccl", "funcol: "},
      {"reduce_perf -g 2 -r 2", "from 0 to 1"},
      {"bench -b 8 -e 128M -f 2 -n 20 -g 4", "`funcol all_reduce_perf`"},
      {"bench all_to_all --agg_iters 2", "`funcol alltoall_perf`"},
  };
  for (const auto& [line, cause] : cases) {
    const ProcessResult result = on_host(line);
    INFO(line << result);
    CHECK(result.exit_status == 2);
    CHECK(contains(result.err, cause));
    CHECK(result.out.empty());
  }
  CHECK(contains(on_host("all_reduce_perf", {"NCCL_TESTS_SPLIT=MOD 2"}).err, "NCCL_TESTS_SPLIT"));
}

}  // namespace
}  // namespace funcol::test
