// What the commands report on a GPU, here the simulator's.
#include "cases/samples.h"
#include "common/json.h"
#include "support/temporary_directory.h"

namespace funcol::test {
namespace {

using tools::Field;

Words on_gpus(Words arguments) {
  arguments.insert(arguments.end(), {"--backend", "nccl", "--threads"});
  return funcol_command(arguments);
}

TEST_CASE("damage on a GPU is found, and its case means the same on the host") {
  const std::string seed = GENERATE("1", "2", "3", "4");
  const TemporaryDirectory folder;
  const std::string file = folder.file("case.jsonl");
  const ProcessResult result =
      run_process(on_gpus({"stress", "-n", "3", "--seed", seed, "--cases", "1", "--inject",
                           "corrupt", "--failure-file", file}));
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(contains(result.out, "Shrunk from"));
  CHECK(contains(result.out, "To reproduce: funcol replay --backend nccl --threads " + file));

  const ProcessResult gpu = run_process(on_gpus({"replay", file, "--json"}));
  const ProcessResult host = run_process(funcol_command({"replay", file, "--json"}));
  INFO(gpu << host);
  CHECK(gpu.exit_status == 1);
  const Field failure = Field::parse(gpu.out)["failures"].at(0);
  CHECK(failure["kind"].string() == "wrong_result");
  CHECK(failure["message"].string() ==
        Field::parse(host.out)["failures"].at(0)["message"].string());
}

TEST_CASE("every report names the simulator") {
  const TemporaryDirectory folder;
  const Words stress = {
      "stress", "-n", "2", "--seed", "1", "--cases", "1", "--junit", folder.file("r.xml")};
  for (Words arguments : {stress, Words{"replay", "-"}}) {
    const ProcessResult text = run_process(on_gpus(arguments), {.input = kSumCase});
    arguments.emplace_back("--json");
    const ProcessResult json = run_process(on_gpus(arguments), {.input = kSumCase});
    INFO(text << json);
    CHECK(text.exit_status == 0);
    CHECK(contains(text.out, "backend nccl, device funcol simulator\n"));
    CHECK(Field::parse(json.out)["backend"].string() == "nccl");
    CHECK(Field::parse(json.out)["device"].string() == "funcol simulator");
  }
  CHECK(contains(read_file(folder.file("r.xml")), R"(name="device" value="funcol simulator")"));
}

TEST_CASE("a case that times out on a GPU does not fail the next") {
  const std::string late = with(kProgramCase, R"("delay_us":0)", R"("delay_us":4000000)");
  const ProcessResult result = run_process(on_gpus({"replay", "-", "--timeout", "2s", "--json"}),
                                           {.input = late + '\n' + kSumCase});
  INFO(result);
  const Field report = Field::parse(result.out);
  CHECK(report["passed"].integer() == 1);
  CHECK(report["failures"].at(0)["kind"].string() == "timeout");
}

TEST_CASE("a missing GPU or NCCL is one error") {
  const std::vector<Words> lacks = {{"FUNCOL_SIM_DEVICES", "0", "no GPU was found"},
                                    {"FUNCOL_NCCL_LIBRARY", "./absent.so", "NCCL was not found"}};
  for (const Words& lack : lacks) {
    for (const Words& arguments : {Words{"stress"}, Words{"replay", "-"}, Words{"bench"}}) {
      check_one_error(
          run_process(on_gpus(arguments), {.environment = {{lack[0], lack[1]}}, .input = kSumCase}),
          lack[2]);
    }
  }
}

}  // namespace
}  // namespace funcol::test
