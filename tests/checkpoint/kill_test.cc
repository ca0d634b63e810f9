// Processes that end during a save.
#include <absl/time/clock.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <map>
#include <random>

#include "base/exit_wait.h"
#include "file_calls.h"
#include "library/rank_processes.h"
#include "states.h"

namespace funcol::test {
namespace {

// Ranks inherit the variables, and so are told what to do.
void tell_ranks(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }
std::string told(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Such as "fsync of data".
std::string phase_of(const std::string& call, const std::string& path) {
  if (call != "write" && call != "fsync") return call;
  const std::map<std::string, std::string> kinds = {
      {".safetensors", "data"}, {".checksums", "checksums"}, {".pending", "index"}, {"", "folder"}};
  return text(call, " of ", kinds.at(fs::path(path).extension()));
}

// Saves step after step until a rank dies. The victim kills itself before one of its calls on
// files.
void save_until_killed(const ProcessGroup& world) {
  const bool is_victim = world.rank() == std::stoi(told("TEST_VICTIM"));
  const std::string phase = told("TEST_PHASE");
  int calls_left = is_victim ? std::stoi(told("TEST_CALL")) : -1;
  const WatchFileCalls watch([&](const std::string& call, const std::string& path) {
    if (phase != "any" && phase != phase_of(call, path)) return 0;
    if (calls_left-- != 0) return 0;
    std::cout << "killed before " << phase_of(call, path) << std::endl;
    return kill(getpid(), SIGKILL);
  });
  const DeviceMesh mesh = line_of(world);
  std::cout << "saving" << std::endl;
  for (int step = std::stoi(told("TEST_STEP"));; ++step) {
    const absl::Status outcome = save_step(told("TEST_FOLDER"), mesh, world, step).wait();
    std::cout << (outcome.ok() ? text("saved ", step) : text("failed: ", outcome)) << std::endl;
    if (!outcome.ok()) return;
  }
}

// What follows the last `label` on its line, or else nothing.
std::string after_last(const std::string& output, const std::string& label) {
  const size_t found = output.rfind(label);
  if (found == std::string::npos) return {};
  const std::string rest = output.substr(found + label.size());
  return rest.substr(0, rest.find('\n'));
}

struct Kill {
  // -1 for all ranks.
  int victim;
  // Which of the victim's calls on files, or -1 for a kill from outside after `delay`.
  int call;
  absl::Duration delay = {};
  // Only the calls of this phase count.
  const char* phase = "any";
};

constexpr const char* kPhases[] = {
    "mkdir",          "write of data",  "write of checksums", "fsync of data", "fsync of checksums",
    "write of index", "fsync of index", "fsync of folder",    "rename",        "unlink",
    "rmdir"};

}  // namespace

TEST_CASE("200 kills during saves never lose the last good checkpoint", "[.kills][host]") {
  if (as_rank(save_until_killed)) {
    SUCCEED();
    return;
  }
  constexpr int kRanks = 3;
  std::mt19937 random(19);
  // A save takes rank 0 about 30 calls, and another rank 7.
  std::vector<Kill> kills;
  kills.reserve(200);
  for (int index = 0; index < 100; ++index) kills.push_back({0, index % 50});
  for (int index = 0; index < 30; ++index) kills.push_back({1 + index % 2, index / 2});
  // What the kill before has left shifts the calls' numbers, so those alone could miss a phase.
  for (const char* phase : kPhases) kills.push_back({.victim = 0, .call = 0, .phase = phase});
  while (kills.size() < 200) {
    kills.push_back(
        {static_cast<int>(random() % (kRanks + 1)) - 1, -1, absl::Microseconds(random() % 30'000)});
  }
  std::ranges::shuffle(kills, random);

  const TemporaryDirectory folder;
  tell_ranks("TEST_FOLDER", folder.file("run"));
  int good_step = 0;
  std::map<std::string, int> phases;
  for (const Kill& planned : kills) {
    CAPTURE(planned.victim, planned.call, good_step);
    tell_ranks("TEST_VICTIM", text(planned.victim));
    tell_ranks("TEST_CALL", text(planned.call));
    tell_ranks("TEST_PHASE", planned.phase);
    tell_ranks("TEST_STEP", text(good_step + 1));
    const auto ranks = start_ranks_by_hand(kRanks);
    if (planned.call < 0) {
      for (const auto& rank : ranks) REQUIRE(rank->wait_for_output("saving"));
      absl::SleepFor(planned.delay);
      for (int rank = 0; rank < kRanks; ++rank) {
        if (planned.victim < 0 || planned.victim == rank) ranks[rank]->send_signal(SIGKILL);
      }
    }
    for (int rank = 0; rank < kRanks; ++rank) {
      const ProcessResult result = ranks[rank]->wait();
      INFO(result);
      REQUIRE(!result.timed_out);
      const std::string saved = after_last(result.out, "saved ");
      if (!saved.empty()) good_step = std::max(good_step, std::stoi(saved));
      ++phases[after_last(result.out, "killed before ")];
      if (planned.victim < 0 || planned.victim == rank) continue;
      // A victim that is killed at once may also fail the making of the mesh.
      REQUIRE(contains(result.out + result.err, text("rank ", planned.victim)));
    }
    on_ranks(1, [&](const ProcessGroup& world) {
      const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::open(folder.file("run"), world);
      if (good_step == 0 && absl::IsNotFound(checkpoint.status())) return;
      const int step = verified_step(ok(checkpoint), line_of(world));
      EXPECT(step == good_step || step == good_step + 1);
      good_step = step;
    });
  }
  for (const char* phase : kPhases) {
    CAPTURE(phase);
    CHECK(phases[phase] > 0);
  }
  on_ranks(1, [&](const ProcessGroup& world) {
    ok(save_step(folder.file("run"), line_of(world), world, 0));
  });
  CHECK(files_in(folder.path()).size() == 4);
}

TEST_CASE("a process that drops a save finishes it or says why not", "[host]") {
  const auto drop_a_save = [](const ProcessGroup& world) {
    // Never destroyed, since the save outlasts this function.
    static const auto* const watch = new WatchFileCalls([](const auto& call, const auto& /*path*/) {
      if (call != "rename") return 0;
      absl::SleepFor(absl::Milliseconds(told("TEST_END") == "exit(1)" ? 60'000 : 1'200));
      return told("TEST_END") == "full disk" ? ENOSPC : 0;
    });
    static_cast<void>(watch);
    static_cast<void>(save_step(told("TEST_FOLDER"), line_of(world), world, 7));
    if (told("TEST_END") == "exit(1)") std::exit(1);
    if (told("TEST_END") == "later handler") {
      // As the GPU backend's does, this handler stops the save's work.
      std::atexit([] { _exit(0); });
      detail::renew_exit_wait();
    }
  };
  if (as_rank(drop_a_save)) {
    SUCCEED();
    return;
  }
  const TemporaryDirectory folder;
  tell_ranks("TEST_FOLDER", folder.path());
  const auto errors_after = [](const std::string& end) {
    tell_ranks("TEST_END", end);
    return start_ranks_by_hand(1)[0]->wait().err;
  };
  CHECK(errors_after("later handler").empty());
  CHECK(fs::exists(folder.file("funcol.index.json")));
  CHECK(errors_after("return").empty());
  CHECK(contains(errors_after("exit(1)"), "exits before the end of save_checkpoint"));
  CHECK(contains(errors_after("full disk"), "No space left"));
  on_ranks(1, [&](const ProcessGroup& world) { EXPECT(verified_step(folder.path(), world) == 7); });
}

}  // namespace funcol::test
