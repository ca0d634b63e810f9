// A rank that sums in the documented loop around `rejoin`, and fails as it is told to. The job ends
// once a world has formed in which no rank has a failure left. Each rank then prints "done".
//
// Usage: rejoining_rank [ACTION]
//   die N          In a working world, dies, until the rank has been restarted N times.
//   random N SEED  The same, but at a random moment, wherever the rank then is.
//   census         Prints the descriptors, threads and shared memory that it has in each world.
//   init           Calls `init` for its first world.
#include <absl/time/clock.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "base/status.h"
#include "base/variable.h"
#include "funcol/funcol.h"

namespace funcol::test {
namespace {

using detail::text;

// Large enough for a result to be in shared memory.
constexpr int kElements = 1 << 15;

void say(const std::string& line) { std::cout << line + '\n' << std::flush; }

void die_at_random(int seed, int restarts) {
  std::seed_seq seeds{seed, std::stoi(detail::variable("RANK")), restarts};
  // Loading libfabric or NCCL takes some hundreds of milliseconds.
  const bool loads = detail::variable("FUNCOL_BACKEND") == "nccl" ||
                     !detail::variable("FUNCOL_RANKS_PER_HOST").empty();
  const unsigned longest_ms = loads ? 1500 : 500;
  const absl::Duration life = absl::Microseconds(std::mt19937(seeds)() % (longest_ms * 1000));
  std::thread([life] {
    absl::SleepFor(life);
    std::raise(SIGKILL);
  }).detach();
}

std::string census() {
  const auto count = [](const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  };
  int heap_mappings = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("funcol-heap") != std::string::npos) ++heap_mappings;
  }
  return text("census ", count("/proc/self/fd"), ' ', count("/proc/self/task"), ' ', heap_mappings,
              ' ', host_memory_stats().bytes_in_use);
}

struct Trainer {
  // `ones` comes from the last world, if this process had one.
  absl::Status step(const ProcessGroup& world) {
    const int last = world.size() - 1;
    const Group group = world.size() % 2 == 0 ? Group(*mesh, "tp") : Group(world);
    FUNCOL_ASSIGN_OR_RETURN(const Tensor most, all_reduce(ones, ReduceOp::kMax, group).wait());
    FUNCOL_ASSIGN_OR_RETURN(ones, broadcast(most, last, world).wait());
    FUNCOL_ASSIGN_OR_RETURN(const Tensor sum, all_reduce(ones, ReduceOp::kSum, world).wait());
    if (sum.to_vector<int>().value() != std::vector(kElements, world.size())) say("a wrong sum");
    return absl::OkStatus();
  }

  absl::Status train(const ProcessGroup& world) {
    const int width = world.size() % 2 == 0 ? 2 : 1;
    FUNCOL_ASSIGN_OR_RETURN(mesh, DeviceMesh::create(world, {{"dp", kInferSize}, {"tp", width}}));
    const Tensor own = Tensor::from_values<int>({doomed ? 1 : 0}, {1}).value();
    if (ones.device() != world.device()) ones = ones.to(world.device()).value();
    for (int steps = 1;; ++steps) {
      FUNCOL_RETURN_IF_ERROR(step(world));
      if (action == "census" && steps == 2) say(census());
      FUNCOL_ASSIGN_OR_RETURN(const Tensor all, all_reduce(own, ReduceOp::kSum, world).wait());
      if (steps < 3) continue;
      if (doomed && action == "die") std::raise(SIGKILL);
      if (all.to_vector<int>()->front() == 0) return absl::OkStatus();
    }
  }

  std::string action;
  bool doomed = false;
  Tensor ones = Tensor::from_values<int>(std::vector(kElements, 1), {kElements}).value();
  std::optional<DeviceMesh> mesh = {};
};

int run(std::vector<std::string> arguments) {
  arguments.resize(3, "0");
  const int restarts = std::stoi(detail::variable("FUNCOL_RESTART_COUNT"));
  Trainer trainer{arguments[0], restarts < std::stoi(arguments[1])};
  if (trainer.doomed && trainer.action == "random") {
    die_at_random(std::stoi(arguments[2]), restarts);
  }
  absl::StatusOr<ProcessGroup> world = trainer.action == "init" ? init() : rejoin();
  for (; !world.ok() || !trainer.train(*world).ok(); world = rejoin()) {
    if (world.ok()) continue;
    say(text(world.status()));
    if (!absl::IsDeadlineExceeded(world.status())) return 1;
  }
  say("done");
  return 0;
}

}  // namespace
}  // namespace funcol::test

int main(int argc, char** argv) { return funcol::test::run({argv + 1, argv + argc}); }
