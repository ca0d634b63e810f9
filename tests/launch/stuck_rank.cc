// One of three ranks of a job that never ends by itself. Prints "ready RANK PID" once the job has
// been in its final state for long enough to count as stuck.
// Usage: stuck_rank absent|cycle|busy|crash [early_handler|chained_handler|fork]
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "funcol/process_group/init.h"

namespace {

using funcol::ProcessGroup;

struct sigaction earlier_action = {};

void note_sigterm(int signal, siginfo_t* info, void* context) {
  if (earlier_action.sa_handler != SIG_DFL) earlier_action.sa_sigaction(signal, info, context);
  constexpr std::string_view kNote = "handled\n";
  if (write(STDOUT_FILENO, kNote.data(), kNote.size()) < 0) _exit(1);
}

void handle_sigterm() {
  struct sigaction action = {};
  action.sa_sigaction = note_sigterm;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGTERM, &action, &earlier_action);
}

bool child_dies_of_sigterm() {
  const pid_t child = fork();
  if (child == 0) {
    while (true) pause();
  }
  int status = 0;
  return child > 0 && kill(child, SIGTERM) == 0 && waitpid(child, &status, 0) == child &&
         WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM;
}

void say_ready(const ProcessGroup& world) {
  std::cout << "ready " + std::to_string(world.rank()) + ' ' + std::to_string(getpid()) + '\n'
            << std::flush;
}

absl::Status keep_calling(const ProcessGroup& world) {
  std::vector<float> values(1 << 14);
  say_ready(world);
  absl::Status status;
  while (status.ok()) {
    status = world
                 .all_reduce(funcol::as_buffer(values), funcol::as_buffer(values),
                             funcol::ReduceOp::kSum)
                 .wait();
  }
  return status;
}

// Pair N has ranks N and N + 1, and each rank waits in its own. In "absent", rank 2 stays in its
// own code, so that rank 0 waits for it only through rank 1. In "crash", nobody waits for rank 0.
absl::Status get_stuck(const ProcessGroup& world, std::string_view mode) {
  std::vector<std::optional<ProcessGroup>> pairs;
  pairs.reserve(3);
  for (int first = 0; first < 3; ++first) {
    pairs.push_back(world.subgroup({first, (first + 1) % 3}).value());
  }
  if (absl::Status status = world.barrier().wait(); !status.ok()) return status;
  if (mode == "crash" && world.rank() == 0) _exit(7);
  if (mode != "cycle" && world.rank() == 2) {
    say_ready(world);
    while (true) pause();
  }
  const funcol::Work call = pairs[world.rank()]->barrier();
  call.wait_for(absl::Milliseconds(1100)).IgnoreError();
  say_ready(world);
  return call.wait();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  const std::string_view mode = argv[1];
  const std::string_view extra = argc > 2 ? argv[2] : "";
  if (extra == "early_handler") handle_sigterm();
  const ProcessGroup world = funcol::init({.timeout = absl::Seconds(100)}).value();
  if (extra == "chained_handler") handle_sigterm();
  if (extra == "fork" && !child_dies_of_sigterm()) return 3;
  std::cerr << (mode == "busy" ? keep_calling(world) : get_stuck(world, mode)) << '\n';
  return 1;
}
