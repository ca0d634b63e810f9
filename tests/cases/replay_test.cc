#include "replay/replay.h"

#include <absl/time/clock.h>

#include <csignal>
#include <regex>

#include "cases/samples.h"
#include "common/json.h"
#include "support/clock.h"
#include "support/temporary_directory.h"
#include "workload/case.h"

namespace funcol::test {
namespace {

using tools::Field;

const std::string kGatherCase =
    R"({"format":1,"id":"gather","mesh":{"shape":[3],"names":["dp"],"ranks":[2,0,1]},)"
    R"("op":"gather","mesh_dim":"dp","args":{"root":0},"dtype":"bfloat16","inputs":[)"
    R"([{"shape":[],"data":[0.5]}],[{"shape":[],"data":[1]}],[{"shape":[],"data":[2]}]],)"
    R"("expect":[[],[],[{"shape":[],"data":[2]},{"shape":[],"data":[0.5]},{"shape":[],"data":[1]}]]})";

const std::string kViewCase =
    R"({"format":1,"id":"view","mesh":{"shape":[2],"names":["dp"],"ranks":[1,0]},"op":"mesh_view",)"
    R"("args":{"steps":[{"kind":"unflatten","dim":"dp","sizes":[1,2],"names":["a","b"]},)"
    R"({"kind":"slice","names":["b"]},{"kind":"flatten","name":"flat"}]},"dtype":"int64",)"
    R"("expect":[[{"shape":[2],"data":[1,0]},{"shape":[1],"data":[1]}],)"
    R"([{"shape":[2],"data":[1,0]},{"shape":[1],"data":[0]}]],"expect_names":["flat"]})";

const std::string kRefusedCase =
    R"({"format":1,"id":"refused","mesh":{"shape":[2],"names":["dp"]},"op":"reduce_scatter_tensor",)"
    R"("mesh_dim":"dp","args":{"reduce_op":"sum","scatter_dim":0},"dtype":"uint8",)"
    R"("inputs":[[{"shape":[1],"data":[1]}],[{"shape":[1],"data":[2]}]],"error":"invalid_argument"})";

// Rank 1's first element is off by one, where a double could not tell.
std::string wrong_sum() {
  return with(kSumCase, R"({"data":[9007199254740995,2])", R"({"data":[9007199254740996,2])");
}

std::string late_by(const std::string& microseconds) {
  return with(kProgramCase, R"("delay_us":0)", R"("delay_us":)" + microseconds);
}

TEST_CASE("replay passes right cases of several kinds and world sizes") {
  const ProcessResult result =
      run_replay(joined({kGatherCase, kSumCase, kRefusedCase, kViewCase, kProgramCase}),
                 GENERATE(Words{}, Words{"--threads"}));
  INFO(result);
  CHECK(result.exit_status == 0);
  CHECK(result.out == "Ran on backend shm, device cpu\n5 passed, 0 failed\n");
  CHECK(result.err.empty());
}

// Passes every case, and keeps their ids in the order that they came.
struct ListingJob final : tools::Job {
  std::optional<int> fixed_size() const override { return std::nullopt; }
  absl::StatusOr<tools::Platform> start(int /*ranks*/) override { return tools::Platform(); }
  tools::Verdict run(std::string_view line) override {
    ids.push_back(tools::parse_case(line).id);
    return {};
  }
  absl::Status stop() override { return absl::OkStatus(); }

  Words ids;
};

TEST_CASE("replay runs the cases of one mesh together, in the order of their files") {
  const auto sum = [](const std::string& id, const std::string& mesh) {
    return with(kSumCase, R"("sum","mesh":{"shape":[2],"names":["dp"])",
                '"' + id + R"(","mesh":{)" + mesh);
  };
  const std::string line = R"("shape":[2],"names":["dp"])";
  const std::string reversed = line + R"(,"ranks":[1,0])";
  const std::string column = R"("shape":[2,1],"names":["dp","tp"])";
  const std::string row = R"("shape":[1,2],"names":["dp","tp"])";
  const std::string renamed = R"("shape":[2,1],"names":["dp","pp"])";
  const auto round = [&](const std::string& number) {
    return joined({sum("reversed" + number, reversed), sum("column" + number, column),
                   sum("line" + number, line), sum("row" + number, row),
                   sum("renamed" + number, renamed)});
  };
  const TemporaryDirectory folder;
  ListingJob job;
  CHECK(tools::replay({{folder.write("b", round("1")), folder.write("a", round("2"))}}, job) == 0);
  CHECK(job.ids == Words{"reversed1", "reversed2", "column1", "column2", "line1", "line2", "row1",
                         "row2", "renamed1", "renamed2"});
}

TEST_CASE("replay reads a byte-order mark, CRLF and blank lines through a pipe") {
  const ProcessResult result =
      run_process({"sh", "-c", R"(cat | "$0" replay /dev/stdin)", FUNCOL_COMMAND},
                  {.input = "\xef\xbb\xbf" + kSumCase + "\r\n\r\n \t\n{oops\r\n" + kSumCase});
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(result.out.starts_with("/dev/stdin:4: not valid JSON at column 2"));
  CHECK(result.out.ends_with("\n2 passed, 1 failed\n"));
}

TEST_CASE("replay fails each wrong case, and goes on to the next") {
  const std::vector<Words> cases = {
      {wrong_sum(),
       "sum: rank 1: result 0: element [0] of int64[2] is 9007199254740995, expected "
       "9007199254740996"},
      {with(kSumCase, R"(2],"shape":[2])", R"(2],"shape":[1,2])"), "expected int64[1, 2]"},
      {with(kSumCase, R"([{"data":[9007199254740995,2],"shape":[2]}])", "[]"), "got 1 tensors"},
      {with(kSumCase, "all_reduce", "shuffle"), R"(unknown name "shuffle")"},
      {with(kSumCase, R"([2],"data":[2,7])", R"([1],"data":[2])"), "FAILED_PRECONDITION"},
      {with(kRefusedCase, R"([1],"data":[)", R"([2],"data":[0,)"), "expected INVALID_ARGUMENT"},
      {with(kRefusedCase, R"([1],"data":[2])", R"([2],"data":[2,2])"), "rank 1: expected INVALID"},
      {with(kViewCase, R"(["flat"])", R"(["dp"])"), "the view's dims are flat; expected dp"},
      {with(kProgramCase, "[10,20]", R"([10,20],"corrupt":1)"), "is 23, expected 22"}};
  for (const Words& wrong : cases) {
    const ProcessResult result = run_replay(joined({kSumCase, wrong[0], kSumCase}));
    INFO(result << "\nshould say: " << wrong[1]);
    CHECK(result.exit_status == 1);
    CHECK(result.out.starts_with("/dev/stdin:2: "));
    CHECK(contains(result.out, wrong[1]));
    CHECK(result.out.ends_with("\n2 passed, 1 failed\n"));
  }
}

TEST_CASE("replay stops at its limit of broken lines, over all of its files") {
  const TemporaryDirectory folder;
  Words lines(tools::kMaxBrokenLines - 1, "{oops");
  lines.push_back(kSumCase);
  const std::string almost = folder.write("almost", joined(lines));
  CHECK(run_process(funcol_command({"replay", almost})).out.ends_with("\n1 passed, 99 failed\n"));

  const std::string more = folder.write("more", joined({kSumCase, "[]", "[]", kSumCase}));
  const ProcessResult result = run_process(funcol_command({"replay", almost, more, almost}));
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(result.out.ends_with(
      "more:2: stopped at the limit of 100 broken lines; the rest was not read\n"
      "0 passed, 100 failed, 2 not run\n"));
}

TEST_CASE("replay does not read to the end of an endless stream of broken lines") {
  const ProcessResult result =
      run_process({"sh", "-c", R"(yes "$1" | "$0" replay --json -)", FUNCOL_COMMAND,
                   GENERATE("x", "{}", R"({"format":2})")});
  INFO(result);
  CHECK(result.exit_status == 1);
  const Field report = Field::parse(result.out);
  CHECK(report["stopped"].boolean());
  CHECK(report["failures"].size() == tools::kMaxBrokenLines);
}

TEST_CASE("a line over the limit is one broken line, however it begins") {
  const std::string padding(tools::kMaxCaseLineBytes + 100'000, ' ');
  const ProcessResult result =
      run_replay(joined({padding + kSumCase, padding, kSumCase + padding, kSumCase}));
  INFO(result);
  CHECK(
      result.out.starts_with("/dev/stdin:1: the line is longer than the limit of 16 MiB\n"
                             "/dev/stdin:3: the line is longer than the limit of 16 MiB\n"));
  CHECK(result.out.ends_with("\n1 passed, 2 failed\n"));
}

TEST_CASE("replay --json gives one object with the failures") {
  const ProcessResult result = run_replay(
      joined({kSumCase, with(wrong_sum(), R"("id":"sum")", R"("id":"a\"\n")")}), {"--json"});
  INFO(result);
  CHECK(result.exit_status == 1);
  const Field report = Field::parse(result.out);
  CHECK(report["passed"].integer() == 1);
  CHECK(report["failed"].integer() == 1);
  const Field failure = report["failures"].at(0);
  CHECK(failure["line"].integer() == 2);
  CHECK(failure["id"].string() == "a\"\n");
  CHECK(failure["kind"].string() == "wrong_result");
  CHECK(failure["rank"].integer() == 1);
}

TEST_CASE("a case that times out does not fail the next") {
  const ProcessResult result =
      run_replay(joined({late_by("4000000"), kSumCase}), {"--timeout", "2s", "--json"});
  INFO(result);
  const Field report = Field::parse(result.out);
  CHECK(report["passed"].integer() == 1);
  CHECK(report["failures"].at(0)["kind"].string() == "timeout");
}

TEST_CASE("a rank that crashes fails its case and no other") {
  const int rank = GENERATE(0, 1);
  Subprocess process(funcol_command({"replay", "-"}),
                     {.input = joined({kSumCase, wrong_sum(), late_by("50000000"), kSumCase})});
  REQUIRE(process.wait_for_output("-:2: "));
  kill(process_of_rank(rank), SIGKILL);
  const ProcessResult result = process.wait();
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(
      contains(result.out, "-:3: chain: rank " + std::to_string(rank) + " was killed by signal 9"));
  CHECK(result.out.ends_with("\n2 passed, 2 failed\n"));
}

Words replay_in_any_job() {
  return GENERATE(funcol_command({"replay", "-"}), funcol_command({"replay", "-", "--threads"}),
                  under_launcher(2, {"replay", "-"}));
}

TEST_CASE("an interrupted replay finishes its case, and counts those that it did not run") {
  Words cases(200, late_by("100000"));
  cases[0] = wrong_sum();
  Subprocess process(replay_in_any_job(), {.input = joined(cases)});
  REQUIRE(process.wait_for_output("-:1: "));
  absl::SleepFor(absl::Milliseconds(50));
  terminate_as_timeout_does(process);
  const ProcessResult result = process.wait();
  INFO(result);
  CHECK(result.exit_status > 0);
  std::smatch counts;
  REQUIRE(std::regex_search(result.out, counts,
                            std::regex(R"(\n(\d+) passed, 1 failed, (\d+) not run\n$)")));
  CHECK(std::stoi(counts[1]) + std::stoi(counts[2]) == 199);
  CHECK(std::stoi(counts[2]) > 0);
}

TEST_CASE("an interrupted replay does not wait for a case that is stuck") {
  Subprocess process(replay_in_any_job(),
                     {.input = joined({kSumCase, wrong_sum(), late_by("50000000"), kGatherCase}),
                      .timeout = absl::Seconds(40)});
  REQUIRE(process.wait_for_output("-:2: "));
  // For the next case to start.
  let_threads_run_for(absl::Seconds(1));
  terminate_as_timeout_does(process);
  REQUIRE(process.wait_for_output(" not run\n"));
  INFO(process.out());
  CHECK(contains(process.out(), "-:3: chain: still running when interrupted\n"));
  CHECK(process.out().ends_with("\n1 passed, 1 failed, 2 not run\n"));
}

TEST_CASE("an interrupted replay is no success, though no case failed") {
  const int signal = GENERATE(SIGINT, SIGTERM);
  Subprocess process(funcol_command({"replay", "--json", "-"}),
                     {.input = joined(Words(600, late_by("100000")))});
  while (tools::find_descendants().size() < 2) {
    const std::string said = process.out() + process.err();
    INFO(said);
    REQUIRE(said.empty());
    absl::SleepFor(absl::Milliseconds(10));
  }
  process.send_signal(signal);
  const ProcessResult result = process.wait();
  INFO(result);
  CHECK(result.exit_status == 128 + signal);
  const Field report = Field::parse(result.out);
  CHECK(report["interrupted"].boolean());
  CHECK(report["failed"].integer() == 0);
  CHECK(report["not_run"].integer() > 0);
  CHECK(report["passed"].integer() + report["not_run"].integer() == 600);
}

TEST_CASE("a later signal ends an interrupted replay at once") {
  Subprocess process(funcol_command({"replay", "-"}),
                     {.input = joined({wrong_sum(), late_by("50000000")})});
  REQUIRE(process.wait_for_output("-:1: "));
  // For the next case to start.
  let_threads_run_for(absl::Seconds(1));
  for (int sent = 0; sent < 10; ++sent) {
    process.send_signal(SIGINT);
    absl::SleepFor(absl::Milliseconds(200));
  }
  CHECK(process.wait().signal == SIGINT);
}

TEST_CASE("replay joins a launcher's job, and runs the cases that fit in it") {
  const std::string input = joined({kSumCase, kGatherCase, kViewCase});
  const ProcessResult roomy = run_process(under_launcher(3, {"replay", "-"}), {.input = input});
  const ProcessResult tight = run_process(under_launcher(2, {"replay", "-"}), {.input = input});
  INFO(roomy << tight);
  CHECK(roomy.exit_status == 0);
  CHECK(roomy.out == "Ran on backend shm, device cpu\n3 passed, 0 failed\n");
  CHECK(tight.exit_status == 1);
  CHECK(tight.out ==
        "-:2: gather: the case needs 3 ranks, but the job has 2\n"
        "Ran on backend shm, device cpu\n2 passed, 1 failed\n");
}

TEST_CASE("replay refuses bad usage") {
  const TemporaryDirectory folder;
  const std::string good = folder.write("good.jsonl", kSumCase);
  const std::vector<std::pair<Words, std::string>> misuses = {
      {{"replay"}, "at least one case file"},
      {{"replay", good, folder.file("absent")}, "absent: No such file"},
      {{"replay", folder.file("\x1b[2J\xff")}, R"(\x1b[2J\xff: No such file)"},
      {{"replay", folder.path()}, "Is a directory"},
      {{"replay", good, folder.write("blank", "\n \n")}, "blank has no cases"},
      {{"replay", folder.write("wide", "\xff\xfe{")}, "UTF-16"},
      {{"replay", "/dev/zero"}, "limit of 256 MiB"},
      {{"replay", good, "--backend", "pigeon"}, "pigeon"}};
  for (const auto& misuse : misuses) {
    const ProcessResult result = run_process(funcol_command(misuse.first));
    INFO(result);
    CHECK(result.exit_status == 2);
    CHECK(contains(result.err, misuse.second));
    CHECK(result.out.empty());
  }
}

}  // namespace
}  // namespace funcol::test
