// The scripts that decide, from what `funcol doctor` and `funcol bench` print, what a GPU run
// showed.
#include <string>
#include <vector>

#include "support/catch.h"
#include "support/subprocess.h"

namespace funcol::test {
namespace {

const std::vector<std::string> kTrueOnGpus = {GPU_SCRIPTS "/on-gpus", FUNCOL_COMMAND, "2", "true"};

ProcessResult judge(const std::string& log, const std::string& gpus) {
  return run_process({"awk", "-v", "ranks=2", "-v", "gpus=" + gpus, "-f",
                      std::string(GPU_SCRIPTS) + "/targets.awk"},
                     {.input = log});
}

// The line of the report that has `figure` starts with `verdict`.
bool says(const ProcessResult& result, const std::string& verdict, const std::string& figure) {
  const size_t place = result.out.find(figure + "  target");
  if (place == std::string::npos) return false;
  return result.out.substr(result.out.rfind('\n', place) + 1).starts_with("  " + verdict);
}

}  // namespace

TEST_CASE("with no GPU a test is skipped, unless GPUs are required") {
  const auto status_with = [](const std::string& required) {
    return run_process(kTrueOnGpus, {.environment = {{"FUNCOL_CUDA_LIBRARY", "/nonexistent"},
                                                     {"FUNCOL_REQUIRE_GPUS", required}},
                                     .unset = {"FUNCOL_BACKEND"}})
        .exit_status;
  };
  CHECK(status_with("") == 77);
  CHECK(status_with("1") == 1);
  CHECK(status_with("one") == 1);
}

TEST_CASE("the simulator does not pass for a GPU", "[.simulator]") {
  const ProcessResult result = run_process(kTrueOnGpus, {.unset = {"FUNCOL_REQUIRE_GPUS"}});
  CHECK(result.exit_status == 1);
  CHECK(contains(result.err, "simulator"));
}

TEST_CASE("speed targets are judged by the worst size that they apply to") {
  const std::string log =
      "[0] # 4096 float sum -1 9.00 5.50 3.50 1.00 2.00 0.500 0 1.00 9.00 0.111 0\n"
      "[0] # 16777216 float sum -1 7.00 6.00 1.00 98.00 100.00 0.980 0 70.00 100.00 0.700 0\n"
      "[0] # 268435456 float sum -1 7.00 6.00 1.00 99.00 100.00 0.990 0 90.00 100.00 0.900 0\n";
  const ProcessResult own = judge(log, "2");
  INFO(own);
  CHECK(says(own, "MISSED", "3.50"));
  CHECK(says(own, "met", "0.980"));
  CHECK(says(own, "MISSED", "0.700"));
  CHECK(says(judge(log, "1"), "not judged", "0.980"));
  CHECK(judge("# Avg bus bandwidth    : 1\n", "2").exit_status == 1);
}

}  // namespace funcol::test
