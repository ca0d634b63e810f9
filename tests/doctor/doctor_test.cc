#include <string>
#include <utility>
#include <vector>

#include "base/cgroup.h"
#include "common/json.h"
#include "support/catch.h"
#include "support/subprocess.h"

namespace funcol::test {
namespace {

using Environment = std::vector<std::pair<std::string, std::string>>;
using tools::Field;

const Environment kNoDriver = {{"FUNCOL_CUDA_LIBRARY", "/nonexistent/libcuda.so.1"}};

ProcessResult doctor(const std::vector<std::string>& flags, const Environment& environment = {}) {
  std::vector<std::string> command = {FUNCOL_COMMAND, "doctor"};
  command.insert(command.end(), flags.begin(), flags.end());
  return run_process(
      command, {.environment = environment, .unset = {"FUNCOL_BACKEND", "FUNCOL_REQUIRE_GPUS"}});
}

// Requires that the report has this finding, with advice unless all is well.
void require_finding(const ProcessResult& result, const std::string& subject,
                     const std::string& status, const std::string& found) {
  INFO(result);
  const Field findings = Field::parse(result.out)["findings"];
  for (size_t index = 0; index < findings.size(); ++index) {
    const Field finding = findings.at(index);
    if (finding["subject"].string() != subject) continue;
    CHECK(finding["status"].string() == status);
    CHECK(contains(finding["found"].string(), found));
    CHECK(finding.find("advice").has_value() == (status != "ok"));
    if (status == "problem") CHECK(result.exit_status == 1);
    return;
  }
  FAIL("nothing about " << subject);
}

}  // namespace

TEST_CASE("having no GPU is a problem only if one is asked for") {
  const ProcessResult plain = doctor({}, kNoDriver);
  INFO(plain);
  CHECK(plain.exit_status == 0);
  CHECK((contains(plain.out, "no NVIDIA driver") || contains(plain.out, "without the NCCL")));
  CHECK(contains(plain.out, "\n0 problems\n"));
  CHECK(Field::parse(doctor({"--json"}, kNoDriver).out)["gpu_count"].integer() == 0);
  CHECK(doctor({"--backend", "nccl"}, kNoDriver).exit_status == 1);
  CHECK(doctor({}, {kNoDriver[0], {"FUNCOL_BACKEND", "nccl"}}).exit_status == 1);
  CHECK(doctor({}, {kNoDriver[0], {"FUNCOL_REQUIRE_GPUS", "1"}}).exit_status == 1);
  CHECK(doctor({}, {kNoDriver[0], {"FUNCOL_REQUIRE_GPUS", "0"}}).exit_status == 0);
}

TEST_CASE("bad settings are bad usage") {
  CHECK(doctor({"--backend", "mpi"}).exit_status == 2);
  const ProcessResult result = doctor({}, {{"FUNCOL_REQUIRE_GPUS", GENERATE("two", "-1")}});
  CHECK(result.exit_status == 2);
  CHECK(contains(result.err, "FUNCOL_REQUIRE_GPUS"));
}

TEST_CASE("shared memory is tried") {
  require_finding(doctor({"--json"}), "shared memory", "ok", "all_reduce");
  const ProcessResult limited =
      run_process({"sh", "-c", R"(ulimit -f 64 && exec "$0" doctor --json)", FUNCOL_COMMAND});
  require_finding(limited, "shared memory", "problem", "ulimit -f");
}

TEST_CASE("the cgroup's limits are reported") {
  const std::optional<uint64_t> bytes = detail::cgroup_memory().limit;
  require_finding(doctor({"--json"}), "cgroup", "ok",
                  bytes ? std::to_string(*bytes >> 20) + " MiB" : "no memory limit");
}

TEST_CASE("launcher variables are read as init reads them") {
  require_finding(doctor({"--json"}), "launcher", "ok", "rank 0 of 1");
  require_finding(doctor({"--json"}, {{"RANK", "1"}}), "launcher", "problem", "WORLD_SIZE");
  require_finding(doctor({"--json"}, {{"PMI_RANK", "3"}}), "launcher", "problem",
                  "PMI_SIZE is not set");
  require_finding(doctor({"--json"}, {{"PMI_RANK", "3"}, {"PMI_SIZE", "4"}}), "launcher", "problem",
                  "MASTER_ADDR, MASTER_PORT are not set");
  Environment job = {
      {"RANK", "1"}, {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "127.0.0.1"}, {"MASTER_PORT", "1"}};
  job.emplace_back("FUNCOL_TIMEOUT", "100ms");
  const ProcessResult alone = doctor({"--json"}, job);
  require_finding(alone, "launcher", "ok", "rank 1 of 4");
  require_finding(alone, "routes", "problem", "rank 0 did not arrive");
  job.emplace_back("LOCAL_WORLD_SIZE", "2");
  job[2].second = "first-host";
  require_finding(doctor({"--json"}, job), "launcher", "problem", "set FUNCOL_JOB_SECRET");
}

TEST_CASE("a variable's value stays text") {
  const std::string value = "\"}\n\x1b[2J";
  require_finding(doctor({"--json"}, {{"FUNCOL_TIMEOUT", value}}), "launcher", "problem", value);
  CHECK(contains(doctor({}, {{"FUNCOL_TIMEOUT", value}}).out, R"("}\x0a\x1b[2J)"));
}

TEST_CASE("the driver, GPUs and NCCL are reported", "[.simulator]") {
  const Environment three = {{"FUNCOL_SIM_DEVICES", "3"}};
  const ProcessResult result = doctor({"--json", "--backend", "nccl"}, three);
  CHECK(result.exit_status == 0);
  require_finding(result, "driver", "ok", "for CUDA 1");
  require_finding(result, "cuda:2", "ok", "funcol simulator");
  require_finding(result, "nccl", "ok", "libfuncol_simulator");

  require_finding(doctor({"--json"}, {{"FUNCOL_SIM_DEVICES", "0"}}), "driver", "note", "no GPU");
  const Environment no_nccl = {{"FUNCOL_NCCL_LIBRARY", "/nonexistent/libnccl.so.2"}};
  require_finding(doctor({"--json"}, no_nccl), "nccl", "note", "/nonexistent/libnccl.so.2");
  require_finding(doctor({"--json", "--backend", "nccl"}, no_nccl), "nccl", "problem", "not found");
}

TEST_CASE("GPUs are counted, and simulated devices are not", "[.simulator]") {
  const auto requiring = [](const std::string& count, const std::string& device) {
    return doctor({"--json"}, {{"FUNCOL_SIM_DEVICES", "3"},
                               {"FUNCOL_SIM_DEVICE_NAME", device},
                               {"FUNCOL_REQUIRE_GPUS", count}});
  };
  const ProcessResult enough = requiring("3", "NVIDIA H100");
  CHECK(enough.exit_status == 0);
  CHECK(Field::parse(enough.out)["gpu_count"].integer() == 3);
  require_finding(requiring("4", "NVIDIA H100"), "gpus", "problem", "found 3");
  for (const char* device : {"funcol simulator", "real NCCL on simulated CUDA, no GPU"}) {
    const ProcessResult simulated = requiring("1", device);
    require_finding(simulated, "gpus", "problem", "found 0");
    CHECK(Field::parse(simulated.out)["gpu_count"].integer() == 0);
  }
}

}  // namespace funcol::test
