#include <filesystem>

#include "cases/samples.h"
#include "common/json.h"
#include "support/temporary_directory.h"

namespace funcol::test {
namespace {

using tools::Field;

ProcessResult run_faults(const TemporaryDirectory& folder, Words arguments) {
  arguments.insert(arguments.begin(), {"stress", "--backend", "shm", "--faults"});
  return run_process(funcol_command(arguments), {.environment = {{"TMPDIR", folder.path()}}});
}

TEST_CASE("trials that pass are counted, and leave no folder") {
  const TemporaryDirectory folder;
  Words arguments = {"mismatch,kill", "-n", "2", "--seed", "2", "--cases", "6", "--json"};
  const Words more = GENERATE(Words{}, Words{"--threads"}, Words{"--jobs", "4"});
  arguments.insert(arguments.end(), more.begin(), more.end());
  const ProcessResult result = run_faults(folder, arguments);
  INFO(result);
  CHECK(result.exit_status == 0);
  CHECK(contains(result.err, "get no signals") == (arguments.back() == "--threads"));
  const Field report = Field::parse(result.out);
  CHECK(report["passed"].integer() == 6);
  int kills = 0;
  for (size_t row = 0; row < report["faults"].size(); ++row) {
    const Field tally = report["faults"].at(row);
    if (tally["fault"].string() == "kill") kills += tally["trials"].integer();
    CHECK(tally["worst_ms"].number() >= tally["median_ms"].number());
  }
  CHECK(kills == 3);
  CHECK(std::filesystem::is_empty(folder.path()));
}

TEST_CASE("damage fails a run, and the command that it prints fails alike") {
  const TemporaryDirectory folder;
  const std::string kind = GENERATE("kill", "stall", "mismatch");
  const ProcessResult result =
      run_faults(folder, {kind, "--mesh", "it's <a>=2", "--seed", "3", "--cases", "1", "--inject",
                          "corrupt", "--json", "--junit", folder.file("r.xml")});
  INFO(result);
  CHECK(result.exit_status == 1);
  const Field report = Field::parse(result.out);
  CHECK(report["bad_outcomes"]["wrong_value"].integer() == 1);
  const Field failure = report["failures"].at(0);
  CHECK(std::filesystem::exists(failure["folder"].string() + "/output.log"));
  const std::string xml = read_file(folder.file("r.xml"));
  CHECK(contains(xml, R"(<failure type="wrong_value")"));
  CHECK(contains(xml, R"('--mesh=it'\''s &lt;a&gt;=2')"));

  Words command = failure["command"].strings();
  command[0] = FUNCOL_COMMAND;
  const ProcessResult again = run_process(command, {.environment = {{"TMPDIR", folder.path()}}});
  INFO(again);
  CHECK(again.exit_status == 1);
  CHECK(contains(again.out, failure["findings"].at(0)["message"].string()));
}

TEST_CASE("bad usage of --faults says what is wrong") {
  const std::vector<std::pair<Words, std::string>> misuses = {
      {{"--faults", "kill,melt"}, "\"melt\" is not kill, stall, mismatch or cut"},
      {{"--faults", "cut"}, "a cut needs hosts"},
      {{"--faults", "cut", "--hosts", "4"}, "not two or more counts"},
      {{"--faults", "cut", "--hosts", "2,0"}, "not two or more counts"},
      {{"--faults", "cut", "--hosts", "40,40"}, "needs 2 to 64 ranks"},
      {{"--faults", "cut", "--hosts", "2,2", "--mesh", "dp=2"}, "but --hosts has 4"},
      {{"--faults", "cut", "--hosts", "2,2", "--threads"}, "--threads"},
      {{"--faults", "kill", "--jobs", "0"}, "--jobs"},
      {{"--faults", "kill", "-n", "1"}, "needs 2 to 64 ranks"},
      {{"--faults", "kill", "-n", "3", "--mesh", "dp=2"}, "the mesh has 2 ranks"},
      {{"--faults", "kill", "--backend", "pigeon"}, "no backend \"pigeon\""},
      {{"--faults", "kill", "--trial", "1"}, "--seed"},
      {{"--seed", "1", "--trial", "1"}, "--faults"}};
  for (auto [arguments, cause] : misuses) {
    arguments.insert(arguments.begin(), "stress");
    const ProcessResult result = run_process(funcol_command(arguments));
    INFO(result);
    CHECK(result.exit_status == 2);
    CHECK(contains(result.err, cause));
  }
  check_one_error(run_process(funcol_command({"stress", "--faults", "kill"}),
                              {.environment = {{"RANK", "0"}, {"WORLD_SIZE", "2"}}}),
                  "under a launcher");
}

}  // namespace
}  // namespace funcol::test
