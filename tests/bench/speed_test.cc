// The programs behind `tools/dev bench`. No test here judges a time.
#include <absl/strings/match.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/status.h"
#include "bench/speed/comparison.h"
#include "bench/speed/worker.h"
#include "support/catch.h"
#include "support/subprocess.h"
#include "support/temporary_directory.h"

// For CHECK_THROWS_WITH, which Catch2 3 declares apart.
#if __has_include(<catch2/matchers/catch_matchers.hpp>)
#include <catch2/matchers/catch_matchers.hpp>
#endif

namespace funcol::test {
namespace {

using tools::Collective;
using Words = std::vector<std::string>;
namespace speed = tools::speed;

Words launched(int ranks, const Words& arguments) {
  Words command = {FUNCOL_COMMAND, "run", "-n", std::to_string(ranks), "--", SPEED_BENCH};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

// Compares funcol on 2 ranks with `peers`, each of which is a name and then a command.
ProcessResult compare_with(const std::vector<Words>& peers, const std::string& times_file) {
  Words command = {SPEED_BENCH, "compare", "2", "shm", times_file, "100"};
  const auto add = [&](const Words& words) {
    command.insert(command.end(), words.begin(), words.end());
  };
  for (const char* mode : {"own", "borrowed"}) {
    add({":", mode});
    add(launched(2, {mode}));
  }
  for (const Words& peer : peers) {
    add({":"});
    add(peer);
  }
  return run_process(command);
}

Words stand_in_peer(const std::string& name, int ranks) {
  Words peer = launched(ranks, {"own"});
  peer.insert(peer.begin(), name);
  return peer;
}

TEST_CASE("a cell is set against the peer that is fastest there, turn by turn") {
  // The machine is ten times slower in the second turn, and `own` is disturbed in the third.
  const auto turns = [](double time) { return speed::Turns{time, 10 * time, time}; };
  const speed::Comparison comparison = {
      .cells = {{Collective::kAllReduce, 1024}, {Collective::kAllReduce, 5000}},
      .own = {"Own", {{1, 10, 7}, turns(2)}},
      .borrowed = {"Borrowed", {turns(2), turns(8)}},
      .peers = {{"A", {turns(8), turns(16)}}, {"B", {turns(32), turns(4)}}}};
  CHECK(comparison.tables() == R"(
| Collective | 1 KiB | 5 kB |
|---|---|---|
| all_reduce | 8.00 / 4.00 | 2.00 / 0.50 |

| Geometric mean, and the worst cell | Own | Borrowed |
|---|---|---|
| Against the fastest MPI in each cell | 4.00, 2.00 | 1.41, 0.50 |
| Against A | 8.00, 8.00 | 2.83, 2.00 |
| Against B | 8.00, 2.00 | 2.83, 0.50 |
)");
  CHECK(comparison.times() == "all_reduce 1024 8 7 2\nall_reduce 5000 4 2 8\n");
}

// Right on one rank, where every collective is a copy, until it is told to go wrong.
struct CopyingLibrary : speed::Library {
  enum class Fault { kNone, kLastElement, kStale, kShort };

  void set_up(Collective, int64_t inputs, int64_t) override { input.resize(inputs); }
  void write_input(const std::function<void(std::span<float>)>& write) override { write(input); }
  std::span<const float> call() override {
    if (fault != Fault::kStale || output.empty()) output = input;
    if (fault == Fault::kLastElement) ++output.back();
    if (fault == Fault::kShort) output.pop_back();
    return output;
  }
  void free_result() override {
    mailbox->rounds = 0;
    sem_post(&mailbox->start[0]);
  }

  speed::Mailbox* mailbox = nullptr;
  Fault fault = Fault::kNone;
  std::vector<float> input;
  std::vector<float> output;
};

TEST_CASE("a worker refuses a wrong result") {
  using enum CopyingLibrary::Fault;
  CopyingLibrary library;
  library.fault = GENERATE(kNone, kLastElement, kStale, kShort);
  const TemporaryDirectory folder;
  const std::string path = folder.write("mailbox", std::string(sizeof(speed::Mailbox), '\0'));
  const detail::FileDescriptor file(open(path.c_str(), O_RDWR));
  void* memory =
      mmap(nullptr, sizeof(speed::Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  REQUIRE(memory != MAP_FAILED);
  library.mailbox =
      new (memory) speed::Mailbox{.ranks = 1, .cell = {Collective::kAllGather, 400}, .rounds = 2};
  sem_init(&library.mailbox->start[0], 1, 1);
  sem_init(&library.mailbox->finished, 1, 0);
  if (library.fault == kNone) {
    CHECK_NOTHROW(speed::serve(library, 0, 1, path.c_str()));
  } else {
    CHECK_THROWS_WITH(speed::serve(library, 0, 1, path.c_str()),
                      "rank 0 has a wrong result of all_gather");
  }
  munmap(memory, sizeof(speed::Mailbox));
}

TEST_CASE("a comparison covers every collective") {
  const TemporaryDirectory folder;
  const ProcessResult result = compare_with({stand_in_peer("Peer 1.0", 2)}, folder.file("times"));
  INFO(result);
  CHECK(result.exit_status == 0);
  CHECK(absl::StrContains(result.out, "| Collective | 100 B |"));
  CHECK(absl::StrContains(result.out, "| Against Peer 1.0 | "));
  CHECK(std::ranges::count(read_file(folder.file("times")), '\n') == 6);
}

TEST_CASE("a peer that fails is named, and the others are still compared") {
  const TemporaryDirectory folder;
  const ProcessResult result = compare_with(
      {{"Absent", folder.file("mpirun")}, stand_in_peer("Sound", 2), stand_in_peer("Lone", 1)},
      folder.file("times"));
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(absl::StrContains(result.out, "**Left out:** Absent failed in all_reduce of 100 B"));
  CHECK(absl::StrContains(result.out, "**Left out:** Lone failed"));
  CHECK(absl::StrContains(result.err, "the job's size is 1, and should be 2"));
  CHECK(absl::StrContains(result.out, "| Against Sound | "));
  CHECK_FALSE(absl::StrContains(result.out, "| Against Lone"));
}

TEST_CASE("the ratios against funcol itself run to the end") {
  const ProcessResult result = run_process(launched(2, {"itself", "brief"}));
  INFO(result);
  CHECK(result.exit_status == 0);
  CHECK(absl::StrContains(result.out, "| A rank that waits 10ms for a peer"));
}

#ifdef STUB_GPU
TEST_CASE("calls on the stub GPU reach NCCL") {
  const ProcessResult result = run_process(
      launched(2, {"gpu", "one", "10"}),
      {.environment = {{"FUNCOL_CUDA_LIBRARY", STUB_GPU}, {"FUNCOL_NCCL_LIBRARY", STUB_GPU}}});
  INFO(result);
  CHECK(result.exit_status == 0);
  CHECK(absl::StrContains(result.out, "| one | default | "));
  CHECK(absl::StrContains(result.out, "| one | `same_stream` | "));
}
#endif

TEST_CASE("the script names each MPI that it could not install") {
  const TemporaryDirectory folder;
  REQUIRE(chmod(folder.write("micromamba", "#!/bin/sh\nexit 1\n").c_str(), 0700) == 0);
  folder.write("CMakeCache.txt", "CMAKE_BUILD_TYPE:STRING=Debug\n");
  const ProcessResult result =
      run_process({SPEED_SCRIPT, folder.path(), "odd-sizes"},
                  {.environment = {{"XDG_CACHE_HOME", folder.path()},
                                   {"PATH", detail::text(folder.path(), ':', getenv("PATH"))}}});
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(absl::StrContains(result.out, "build type: Debug"));
  CHECK(
      absl::StrContains(result.out, "**Left out:** Open MPI, since the package openmpi could not"));
  CHECK(absl::StrContains(result.out, "**Left out:** MPICH, since the package mpich could not"));
  CHECK(absl::StrContains(result.out, "**Left out:** Intel MPI, since "));
}

TEST_CASE("the script refuses what is neither a section nor a size") {
  const TemporaryDirectory folder;
  const std::string word = GENERATE("gpus", "0", "1073741825", "network namespaces");
  const ProcessResult result = run_process({SPEED_SCRIPT, folder.path(), word});
  INFO(result);
  CHECK(result.exit_status == 2);
  CHECK(absl::StrContains(result.err, "two-ranks odd-sizes"));
}

}  // namespace
}  // namespace funcol::test
