// The scripts that decide, from what `funcol doctor` and `funcol bench` print, what a GPU run
// showed.
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "launch/launcher.h"
#include "support/catch.h"
#include "support/subprocess.h"
#include "support/temporary_directory.h"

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

constexpr char kHarnessDevice[] = "real NCCL on simulated CUDA, no GPU";

// Prints what the real command would on the machine that its variables describe. No loader's path
// has a cuBLAS for CUDA 99.
constexpr char kFakeFuncol[] = R"(#!/bin/sh
case $1 in
  run) exec "$REAL_FUNCOL" "$@" ;;
  doctor)
    echo "ok       build          with the NCCL backend, for CUDA 99.0"
    for gpu in $(seq "$GPUS"); do echo "ok       cuda:$gpu         $DEVICE, 81559 MiB"; done
    echo "ok       nccl           $NCCL at /somewhere"
    exit ;;
esac
echo "$1 as ${NCCL_HOSTID-itself}, sharing ${NCCL_MULTI_RANK_GPU_ENABLE-0}."
[ "${RANK-0}" = 0 ] || exit 0
case $1 in
  replay)
    shift 5
    if [ -n "${REPLAY-}" ]; then eval "$REPLAY"; else echo "$(cat "$@" | wc -l) passed, 0 failed"; fi ;;
  stress) echo "1 passed, 0 failed" ;;
  bench)
    case $* in
      *--layouts*) for move in unshard reshard; do echo "$move 1 9 9 1.000 met 3 3 1.000 met 0"; done ;;
      *--kernels*) echo "cast 64 1.0 90.0 100.0 0.900 0"; echo "fold 64 1.0 70.0 100.0 0.700 ${WRONG-0}" ;;
      *) for size in 1 2 3 4 5; do
           echo "$size 1 float sum -1 9 1 1 0 9 1 1 0"
           echo "# 16777216 float sum -1 7.00 6.00 1.00 98.00 100.00 0.980 0 90.00 100.00 0.900 0"
         done ;;
    esac ;;
esac
)";

// Runs this program's own specimens, whichever tag it is given, for Catch2's real output.
constexpr char kFakeTests[] = R"(#!/bin/bash
echo "On ${FUNCOL_TEST_BACKEND-} with ${FUNCOL_CUBLAS_LIBRARY-}"
unset FUNCOL_TEST_BACKEND
exec "$THIS_PROGRAM" "${@:1:$#-1}" "$SPECIMENS"
)";

// The real scripts around fake programs.
class FakeBundle {
 public:
  FakeBundle() {
    namespace fs = std::filesystem;
    for (const char* name : {"bin", "libexec", "cases", "path", "wheels/cu99/lib"}) {
      fs::create_directories(folder.file(name));
    }
    fs::copy(GPU_SCRIPTS "/run", folder.path());
    for (const char* name : {"on-gpus", "counts.awk", "targets.awk"}) {
      fs::copy(fs::path(GPU_SCRIPTS) / name, folder.file("libexec"));
    }
    const auto add_program = [&](const char* name, const std::string& script) {
      fs::permissions(folder.write(name, script), fs::perms::owner_all);
    };
    add_program("bin/funcol", kFakeFuncol);
    add_program("bin/gpu_test", kFakeTests);
    add_program("bin/checkpoint_test", kFakeTests);
    add_program("bin/cublas_test", kFakeTests);
    add_program("path/python3", "#!/bin/sh\necho '" + folder.file("wheels") + "'\n");
    folder.write("revision", "abc");
    folder.write("cases/2.jsonl", "a\nb\nc\nd\ne\n");
    folder.write("cases/4.jsonl", "a\n");
    folder.write("cases/8.jsonl", "a\nb\n");
    set("PATH", folder.file("path") + ":" + std::getenv("PATH"));
    set("REAL_FUNCOL", FUNCOL_COMMAND);
    set("THIS_PROGRAM", tools::own_executable().value());
    set("SPECIMENS", "[sound-specimen]");
    set("DEVICE", "NVIDIA H100");
    set("GPUS", "1");
    set("NCCL", "2.29.7");
  }

  void set(const std::string& name, const std::string& value) {
    std::erase_if(options.environment, [&](const auto& entry) { return entry.first == name; });
    options.environment.emplace_back(name, value);
  }
  ProcessResult run(std::vector<std::string> flags = {}) const {
    flags.insert(flags.begin(), {folder.file("run"), "--out", "out"});
    return run_process(flags, options);
  }
  std::string output(const std::string& name) const {
    return read_file(folder.file("out/" + name));
  }
  // A step's line of the report, without its name and time.
  std::string line_of(const std::string& step) const {
    const std::vector<std::string> lines = absl::StrSplit(output("report.txt"), '\n');
    for (const std::string& line : lines) {
      if (!contains(line, " " + step + " ")) continue;
      return line.substr(0, line.find(' ')) + ":" + line.substr(line.find(" s  ") + 3);
    }
    return "absent";
  }

  const TemporaryDirectory folder;
  ProcessOptions options = {.unset = {"FUNCOL_REQUIRE_GPUS", "FUNCOL_NCCL_LIBRARY",
                                      "FUNCOL_CUBLAS_LIBRARY", "NCCL_HOSTID"},
                            .directory = folder.path()};
};

bool is_rank_one() {
  const char* rank = std::getenv("RANK");
  return rank != nullptr && std::string(rank) == "1";
}

}  // namespace

// What a FakeBundle runs as its GPU tests.
TEST_CASE("a specimen that passes", "[.specimen][sound-specimen]") { SUCCEED(); }
TEST_CASE("a specimen that fails on rank 1", "[.specimen]") { CHECK(!is_rank_one()); }
TEST_CASE("a specimen that hangs on several ranks", "[.specimen]") {
  const char* rank = std::getenv("RANK");
  if (rank == nullptr || std::getenv("WORLD_SIZE") == std::string("1")) return;
  std::ofstream(std::string("hung-") + rank).close();
  absl::SleepFor(absl::Minutes(1));
}
TEST_CASE("a specimen that comes too late", "[.specimen]") { SUCCEED(); }

TEST_CASE_METHOD(FakeBundle, "on one GPU the bundle counts each step, and says what it left out") {
  const ProcessResult result = run();
  INFO(result);
  CHECK(result.exit_status == 0);
  CHECK(line_of("replay-n2") == "passed: 5 passed, 0 failed, 0 not reached");
  CHECK(line_of("test-dlpack-n2") == "passed: 1 passed, 0 failed, 0 not reached");
  CHECK(line_of("faults-n2") == "passed: 6 passed, 0 failed, 0 not reached");
  CHECK(line_of("bench-layouts-n2") == "passed: 2 passed, 0 failed, 0 not reached");
  CHECK(line_of("replay-n8") == "skipped: 0 passed, 0 failed, 2 not reached; they need 8 GPUs");
  CHECK(line_of("products-n1").ends_with("; no cuBLAS; give its path with --cublas"));
  CHECK(line_of("checkpoints-n1") == "passed: 1 passed, 0 failed, 0 not reached");
  CHECK(line_of("checkpoints-n2").ends_with("; they need 2 GPUs"));
  CHECK(line_of("one-host-replay-n2").ends_with("; they need NCCL 2.30, and this is 2.29"));
  CHECK(contains(output("replay-n2.log"), "[1] replay as funcol-1, sharing 0."));
  CHECK(contains(output("faults-n2.log"), "\nstress as funcol-%r, sharing 0."));
  CHECK(line_of("test-kernels-n1") == "passed: 1 passed, 0 failed, 0 not reached");
  CHECK(line_of("bench-kernels-n1") == "passed: 2 passed, 0 failed");
  CHECK(says(result, "met", "cast over a device copy                      0.900"));
  CHECK(says(result, "MISSED", "0.700"));
  CHECK(!contains(result.out + output("report.xml"), "no GPU"));
}

TEST_CASE_METHOD(FakeBundle, "the bundle uses a wheel's cuBLAS, and NCCL 2.30's sharing") {
  const std::string cublas = folder.write("wheels/cu99/lib/libcublas.so.99", "");
  set("NCCL", "2.30.7");
  const ProcessResult result = run();
  INFO(result);
  CHECK(result.exit_status == 0);
  CHECK(line_of("products-n1") == "passed: 1 passed, 0 failed, 0 not reached");
  CHECK(contains(output("products-n1.log"),
                 "On nccl with " + std::filesystem::canonical(cublas).string()));
  CHECK(line_of("products-n2").ends_with("; they need 2 GPUs"));
  CHECK(contains(output("one-host-replay-n2.log"), "[0] replay as funcol, sharing 1."));
  CHECK(contains(output("one-host-replay-n2.log"), "[1] replay as funcol, sharing 1."));
  CHECK(run({"--cublas", "path"}).exit_status == 2);
}

TEST_CASE_METHOD(FakeBundle, "a kernel's wrong byte fails its benchmark") {
  set("WRONG", "3");
  CHECK(run().exit_status == 1);
  CHECK(line_of("bench-kernels-n1").starts_with("FAILED: 1 passed, 1 failed"));
}

TEST_CASE_METHOD(FakeBundle, "a step that meets its deadline still gives its counts") {
  // The signal comes from `timeout` and again from the launcher. The real command reports once.
  set("REPLAY",
      R"(trap 'trap "" TERM; echo 2 passed, 1 failed, 2 not run; exit 1' TERM; sleep 60 & wait)");
  const ProcessResult result = run({"--seconds", "6"});
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(line_of("replay-n2") ==
        "FAILED: 2 passed, 1 failed, 2 not reached; stopped at its deadline; see replay-n2.log");
  CHECK(line_of("replay-n4") ==
        "FAILED: 0 passed, 0 failed, 1 not reached; not run: earlier steps used up the time");
  CHECK(contains(output("report.xml"), "2 passed, 1 failed, 2 not reached"));
}

TEST_CASE_METHOD(FakeBundle, "a step fails unless it checked all that it had to") {
  const auto [log, counts] = GENERATE(table<std::string, std::string>(
      {{"4 passed, 0 failed", "4 passed, 0 failed, 1 not reached"},
       {"x:5: id: not run, since the job has lost a rank\n3 passed, 2 failed",
        "3 passed, 1 failed, 1 not reached"}}));
  set("REPLAY", "echo '" + log + "'");
  CHECK(run().exit_status == 1);
  CHECK(line_of("replay-n2") == "FAILED: " + counts + "; exit status 0; see replay-n2.log");
}

TEST_CASE_METHOD(FakeBundle, "a test passes only on all ranks, and a signal loses no count") {
  set("SPECIMENS", "[specimen]");
  Subprocess process({folder.file("run"), "--out", "out"}, options);
  const detail::Deadline deadline(absl::Seconds(40));
  for (const char* sign : {"out/hung-0", "out/hung-1"}) {
    while (!std::filesystem::exists(folder.file(sign)) && !deadline.passed()) {
      absl::SleepFor(absl::Milliseconds(10));
    }
  }
  process.send_signal(SIGTERM);
  const ProcessResult result = process.wait();
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(line_of("test-streams-n2").starts_with("FAILED: 1 passed, 2 failed, 1 not reached; stop"));
  CHECK(line_of("test-memory-n2") ==
        "FAILED: 0 passed, 0 failed, 4 not reached; not run: a signal stopped the run");
}

TEST_CASE_METHOD(FakeBundle, "a rehearsal says that no GPU took part, and judges no speed") {
  set("DEVICE", kHarnessDevice);
  const ProcessResult result = run();
  INFO(result);
  CHECK(result.exit_status == 0);
  CHECK(line_of("bench-all_reduce-n2").starts_with("passed"));
  CHECK(contains(result.out.substr(0, result.out.find('\n')), "no GPU took part"));
  CHECK(result.out.ends_with("no GPU took part\n"));
  CHECK(!contains(result.out, "  target "));
  const std::string junit = output("report.xml");
  CHECK(contains(junit.substr(0, junit.find('\n')), "no GPU took part"));
  CHECK(!contains(junit, R"(classname="gpu-bundle")"));
  CHECK(contains(output("replay-n2.log"), "no GPU takes part"));
  CHECK(run({"--nccl", "revision"}).exit_status == 2);
}

TEST_CASE_METHOD(FakeBundle, "the bundle takes neither harness nor simulator for a GPU") {
  const bool harness = GENERATE(true, false);
  set("DEVICE", harness ? kHarnessDevice : "funcol simulator");
  if (harness) set("FUNCOL_REQUIRE_GPUS", "1");
  const ProcessResult result = run();
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(line_of("real-gpu").starts_with("FAILED"));
  CHECK(line_of("replay-n2").starts_with("skipped"));
}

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
  CHECK(contains(result.err, "the simulator, which is no GPU"));
}

TEST_CASE("the harness does not pass for a required GPU", "[.simulator]") {
  const ProcessResult result = run_process(
      kTrueOnGpus,
      {.environment = {{"FUNCOL_SIM_DEVICE_NAME", kHarnessDevice}, {"FUNCOL_REQUIRE_GPUS", "1"}}});
  CHECK(result.exit_status == 1);
  CHECK(contains(result.err, "found 0, but FUNCOL_REQUIRE_GPUS asks for 1"));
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
