#include <csignal>
#include <filesystem>

#include "cases/samples.h"
#include "common/json.h"
#include "support/clock.h"
#include "support/temporary_directory.h"

namespace funcol::test {
namespace {

using tools::Field;

// Runs the command in a folder of its own, where failing cases are saved.
class StressRun {
 protected:
  ProcessResult run(const Words& command) const { return run_process(command, options); }
  ProcessResult stress(Words flags) const {
    flags.insert(flags.begin(), "stress");
    return run(funcol_command(flags));
  }

  TemporaryDirectory folder;
  ProcessOptions options = {.directory = folder.path()};
};

TEST_CASE_METHOD(StressRun, "short runs are clean") {
  const Words flags = GENERATE(Words{"-n", "1"}, Words{"-n", "2"}, Words{"-n", "3"},
                               Words{"-n", "5"}, Words{"-n", "8"}, Words{"--mesh", "dp=2,tp=3"});
  const ProcessResult result = stress({flags[0], flags[1], "--seed", "1", "--cases", "100"});
  INFO(result);
  CHECK(result.exit_status == 0);
  CHECK(result.out.starts_with("funcol stress: seed 1, "));
  CHECK(contains(result.out, "reduce_scatter_tensor_coalesced"));
  CHECK(contains(result.out, "distribute_tensor"));
  CHECK(result.out.ends_with("\n100 passed, 0 failed\n"));
  // Progress is for terminals.
  CHECK(result.err.empty());
}

TEST_CASE_METHOD(StressRun, "ranks can be threads, but not under a launcher") {
  const ProcessResult clean = stress({"-n", "3", "--seed", "1", "--cases", "30", "--threads"});
  INFO(clean);
  CHECK(clean.exit_status == 0);
  CHECK(clean.out.starts_with("funcol stress: seed 1, 3 ranks, backend shm, device cpu\n"));
  CHECK(stress({"--seed", "1", "--threads", "--inject", "corrupt"}).exit_status == 1);
  options.environment = {{"RANK", "0"}};
  for (const char* command : {"stress", "bench"}) {
    check_one_error(run(funcol_command({command, "--threads"})), "under a launcher");
  }
}

TEST_CASE("asking for nccl without a driver is one error") {
  const ProcessOptions options = {.environment = {{"FUNCOL_CUDA_LIBRARY", "./absent.so"}},
                                  .input = kSumCase + '\n' + kProgramCase};
  for (Words arguments : {Words{"stress"}, Words{"replay", "-"}, Words{"bench"}}) {
    arguments.insert(arguments.end(), {"--backend", "nccl"});
    check_one_error(run_process(funcol_command(arguments), options), FUNCOL_NO_DRIVER_ERROR);
    arguments.emplace_back("--threads");
    check_one_error(run_process(funcol_command(arguments), options), FUNCOL_NO_DRIVER_ERROR);
  }
}

TEST_CASE_METHOD(StressRun, "a timed run reports a seed that gives the same programs again") {
  const ProcessResult timed =
      stress({"-n", "2", "--duration", "300ms", "--json", "--junit", "r.xml"});
  INFO(timed);
  REQUIRE(timed.exit_status == 0);
  const Field report = Field::parse(timed.out);
  CHECK(report["seconds"].number() >= 0.3);
  CHECK(report["failed"].integer() == 0);
  CHECK(contains(read_file(folder.file("r.xml")), R"(tests="1" failures="0")"));

  const ProcessResult again =
      stress({"-n", "2", "--json", "--seed", std::to_string(report["seed"].integer<int64_t>()),
              "--cases", std::to_string(report["passed"].integer())});
  CHECK(again.out.substr(again.out.find("\"steps\"")) ==
        timed.out.substr(timed.out.find("\"steps\"")));
}

TEST_CASE_METHOD(StressRun, "injected damage is found, shrunk and saved for replay") {
  const std::string ranks = GENERATE("1", "4");
  const std::string seed = GENERATE("1", "2", "3");
  const ProcessResult result =
      stress({"-n", ranks, "--seed", seed, "--cases", "1", "--inject", "corrupt"});
  INFO(result);
  CHECK(result.exit_status == 1);
  for (const char* words : {"  rank ", "element [", ", expected ", " to 1 step, "}) {
    CHECK(contains(result.out, words));
  }
  const std::string file = "funcol-seed-" + seed + "-case-0.jsonl";
  CHECK(result.out.ends_with("funcol replay " + file + "\n0 passed, 1 failed\n"));

  const ProcessResult replayed = run(funcol_command({"replay", file}));
  INFO(replayed);
  CHECK(replayed.exit_status == 1);
  const size_t start = replayed.out.find("rank ");
  CHECK(contains(result.out, replayed.out.substr(start, replayed.out.find('\n') - start)));
}

TEST_CASE_METHOD(StressRun, "so is damage in a layout program, which such a seed starts with") {
  const std::string seed = GENERATE("4", "8", "12");
  const ProcessResult result = stress({"--mesh", "dp=2,tp=2", "--seed", seed, "--inject", "corrupt",
                                       "--json", "--failure-file", "case.jsonl"});
  const ProcessResult replayed = run(funcol_command({"replay", "case.jsonl", "--json"}));
  INFO(result << replayed);
  CHECK(result.exit_status == 1);
  const Field failure = Field::parse(result.out)["failures"].at(0);
  CHECK(Field::parse(failure["case"].string())["op"].string() == "layout_program");
  CHECK(contains(failure["shrinking"].string(), ", 1 rank and 1 input element:"));
  CHECK(contains(failure["shrunk_message"].string(), ", expected "));
  CHECK(Field::parse(replayed.out)["failures"].at(0)["message"].string() ==
        failure["shrunk_message"].string());
}

TEST_CASE_METHOD(StressRun, "a failing case is in the reports, even if it cannot be saved") {
  const ProcessResult result = stress({"-n", "2", "--seed", "1", "--inject", "corrupt", "--json",
                                       "--junit", "r.xml", "--failure-file", "absent/case.jsonl"});
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(contains(result.err, "cannot write absent/case.jsonl"));
  const Field failure = Field::parse(result.out)["failures"].at(0);
  CHECK(failure["kind"].string() == "wrong_result");
  CHECK(!failure.find("file"));
  REQUIRE_OK(tools::parse_case(failure["case"].string()).outcome.status());
  const std::string xml = read_file(folder.file("r.xml"));
  CHECK(contains(xml, R"(<failure type="wrong_result" message="rank )"));
  CHECK(contains(xml, "&quot;corrupt&quot;"));
}

TEST_CASE_METHOD(StressRun, "a rank that crashes is a failure, reported with its case") {
  const int rank = GENERATE(0, 2);
  Subprocess process(
      funcol_command({"stress", "-n", "3", "--duration", "100s", "--json", "--junit", "r.xml"}),
      options);
  REQUIRE(process.wait_for_output("seed "));
  kill(process_of_rank(rank), SIGKILL);
  const ProcessResult result = process.wait();
  INFO(result);
  CHECK(result.exit_status == 1);
  const std::string cause = "rank " + std::to_string(rank) + " was killed by signal 9";
  const Field failure = Field::parse(result.out)["failures"].at(0);
  CHECK(contains(failure["message"].string(), cause));
  CHECK(contains(read_file(folder.file("r.xml")), cause));
  // The case itself is sound.
  CHECK(run(funcol_command({"replay", failure["file"].string()})).out ==
        "Ran on backend shm, device cpu\n1 passed, 0 failed\n");
}

TEST_CASE_METHOD(StressRun, "an interrupted run reports what it has done, and is no success") {
  Subprocess process(funcol_command({"stress", "-n", "2", "--duration", "100s"}), options);
  REQUIRE(process.wait_for_output("seed "));
  const pid_t rank = process_of_rank(1);
  process.send_signal(SIGINT);
  const ProcessResult result = process.wait();
  INFO(result);
  CHECK(result.exit_status == 128 + SIGINT);
  CHECK(contains(result.out, "Interrupted.\n"));
  CHECK(result.out.ends_with(" passed, 0 failed\n"));
  CHECK(kill(rank, 0) == -1);
}

TEST_CASE_METHOD(StressRun, "under a launcher, an interruption is not taken for a lost rank") {
  Subprocess process(under_launcher(2, {"stress", "--duration", "100s"}), options);
  REQUIRE(process.wait_for_output("seed "));
  terminate_as_timeout_does(process);
  const ProcessResult result = process.wait();
  INFO(result);
  CHECK(result.exit_status == 128 + SIGTERM);
  CHECK(contains(result.out, "Interrupted.\n"));
  CHECK(result.out.ends_with(" passed, 0 failed\n"));
}

TEST_CASE_METHOD(StressRun, "an interrupted run reports though a rank is stuck") {
  Subprocess process(funcol_command({"stress", "-n", "2", "--duration", "100s"}), options);
  REQUIRE(process.wait_for_output("seed "));
  kill(process_of_rank(1), SIGSTOP);
  // For a case to get stuck.
  let_threads_run_for(absl::Seconds(1));
  process.send_signal(SIGTERM);
  const ProcessResult result = process.wait();
  INFO(result);
  CHECK(result.exit_status == 128 + SIGTERM);
  CHECK(result.out.ends_with(" passed, 0 failed\n"));
}

int cases_that_saved(const Field& report) {
  return report["coverage"]["layout_cases"]["save and load"].integer();
}

TEST_CASE_METHOD(StressRun, "saves leave no folder, and go where the user says") {
  const TemporaryDirectory temporary;
  const bool named = GENERATE(false, true);
  Words flags = {"-n", "3", "--seed", "1", "--cases", "60", "--json"};
  if (named) flags.insert(flags.end(), {"--shared-folder", temporary.path()});
  options.environment = {{"TMPDIR", named ? temporary.file("absent") : temporary.path()}};
  const ProcessResult result = stress(flags);
  INFO(result);
  REQUIRE(result.exit_status == 0);
  CHECK(cases_that_saved(Field::parse(result.out)) > 0);
  CHECK(!Field::parse(result.out).find("saves_left_out"));
  CHECK(std::filesystem::is_empty(temporary.path()));
}

TEST_CASE_METHOD(StressRun, "a case's folder goes also if the case is cut short") {
  // The last step keeps the case going for longer than an interruption waits.
  const std::string file = folder.write(
      "case.jsonl",
      R"({"format":1,"mesh":{"shape":[2],"names":["dp"]},"op":"layout_program","tensor":)"
      R"({"dtype":"int8","shape":[2],"data":[1,2]},"steps":[{"call":"distribute_tensor",)"
      R"("source":0,"placements":["R"]},{"call":"save_and_load","input":0,"placements":["R"]},)"
      R"({"call":"full_tensor","input":1,"ranks":[{},{"delay_us":6000000}]}]})");
  const TemporaryDirectory shared;
  const Words replay = {"replay", file, "--shared-folder", shared.path()};
  const bool crash = GENERATE(false, true);
  const bool launched = GENERATE(false, true);
  Subprocess process(launched ? under_launcher(2, replay) : funcol_command(replay), options);
  const absl::Time deadline = absl::Now() + absl::Minutes(1);
  while (std::filesystem::is_empty(shared.path())) {
    REQUIRE(absl::Now() < deadline);
    absl::SleepFor(absl::Milliseconds(5));
  }
  if (crash) {
    kill(process_of_rank(1), SIGKILL);
  } else {
    process.send_signal(SIGINT);
  }
  const ProcessResult result = process.wait();
  INFO(result);
  CHECK(result.exit_status != 0);
  CHECK(std::filesystem::is_empty(shared.path()));
}

TEST_CASE_METHOD(StressRun,
                 "where ranks share no folder, saves are left out and the reports say so") {
  // As on several hosts, one path leads each rank to a folder of its own.
  const auto run_apart = [&](const std::string& flags) {
    return run(funcol_command(
        {"run", "-n", "2", "--", "sh", "-c",
         R"(mkdir -p "$RANK" && cd "$RANK" && TMPDIR=/proc/self/cwd exec "$0" stress --seed 1 --cases 60 )" +
             flags,
         FUNCOL_COMMAND}));
  };
  const ProcessResult text = run_apart("--junit ../r.xml");
  const ProcessResult json = run_apart("--json");
  const ProcessResult shared = run_apart("--json --shared-folder ..");
  const ProcessResult misnamed = run_apart("--json --shared-folder /proc/self/cwd");
  INFO(text << json << shared << misnamed);
  CHECK(text.exit_status == 0);
  CHECK(contains(text.out, "\nLeft save_and_load out of "));
  CHECK(contains(text.out,
                 "rank 1 does not see what rank 0 puts in /proc/self/cwd; give --shared-folder"));
  CHECK(text.out.ends_with("\n60 passed, 0 failed\n"));
  CHECK(
      contains(read_file(folder.file("r.xml")), R"(name="save_and_load"><skipped message="Left)"));
  CHECK(cases_that_saved(Field::parse(json.out)) == 0);
  CHECK(Field::parse(json.out)["saves_left_out"]["cases"].integer() ==
        cases_that_saved(Field::parse(shared.out)));
  CHECK(misnamed.exit_status == 1);
  CHECK(Field::parse(misnamed.out)["failures"].at(0)["kind"].string() == "no_shared_folder");
  CHECK(std::filesystem::is_empty(folder.file("0")));
}

TEST_CASE_METHOD(StressRun, "under a launcher it joins the job, and rank 0 alone reports") {
  const ProcessResult clean = run(under_launcher(3, {"stress", "--duration", "300ms", "--json"}));
  const ProcessResult damaged = run(under_launcher(2, {"stress", "--inject", "corrupt", "--json"}));
  const ProcessResult mismatched = run(under_launcher(2, {"stress", "-n", "3"}));
  INFO(clean << damaged << mismatched);
  CHECK(clean.exit_status == 0);
  CHECK(Field::parse(clean.out)["ranks"].integer() == 3);
  CHECK(damaged.exit_status == 1);
  CHECK(contains(Field::parse(damaged.out)["failures"].at(0)["shrinking"].string(), "Shrunk"));
  CHECK(contains(mismatched.err, "-n is 3, but the launcher started 2"));
  CHECK(contains(mismatched.err, "rank 0 exited with status 2"));
}

TEST_CASE_METHOD(StressRun, "under a launcher, rank 0 outlasts a crash to report it") {
  Subprocess process(under_launcher(3, {"stress", "--duration", "100s", "--json"}), options);
  REQUIRE(process.wait_for_output("seed "));
  kill(process_of_rank(1), SIGKILL);
  const ProcessResult result = process.wait();
  INFO(result);
  const Field failure = Field::parse(result.out)["failures"].at(0);
  CHECK(failure["kind"].string() == "lost_rank");
  CHECK(contains(failure["message"].string(), "rank 1"));
  CHECK(failure.find("file"));
}

TEST_CASE_METHOD(StressRun, "stress refuses bad usage") {
  const std::vector<std::pair<Words, std::string>> misuses = {
      {{"-n", "0"}, "from 1 to 256"},
      {{"-n", "257"}, "from 1 to 256"},
      {{"--cases", "0"}, "--cases"},
      {{"--seed", "-1"}, "--seed"},
      {{"--seed", "18446744073709551616"}, "--seed"},
      {{"--duration", "30"}, "such as 500ms"},
      {{"--timeout", "0s"}, "--timeout"},
      {{"--duration", "1s", "--cases", "5"}, "excludes"},
      {{"--mesh", "dp"}, "NAME=SIZE"},
      {{"--mesh", "dp=2,dp=2"}, "a name of its own"},
      {{"-n", "4", "--mesh", "dp=3"}, "the mesh has 3 ranks, but the job has 4"},
      {{"--inject", "gremlins"}, "gremlins"},
      {{"--backend", "pigeon"}, "pigeon"},
      {{"--shared-folder", "absent"}, "--shared-folder"},
      {{"--junit", "absent/r.xml"}, "cannot write absent/r.xml"}};
  for (const auto& misuse : misuses) {
    const ProcessResult result = stress(misuse.first);
    INFO(result);
    CHECK(result.exit_status == 2);
    CHECK(contains(result.err, misuse.second));
  }
}

}  // namespace
}  // namespace funcol::test
