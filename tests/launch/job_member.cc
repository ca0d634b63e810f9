// A rank that prints 100 * JOB_NUMBER + rank for each member of its world, as gathered from them.
// Usage: job_member JOB_NUMBER [WORLDS]
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "funcol/process_group/init.h"

namespace {

// A child that does not exec holds copies of the world's descriptors, until this process ends.
void leave_child() {
  int ends[2];
  if (pipe(ends) != 0 || fork() != 0) return;
  close(ends[1]);
  char nothing = 0;
  _exit(static_cast<int>(read(ends[0], &nothing, 1)));
}

int gather_members(int job_number, bool forks) {
  const absl::StatusOr<funcol::ProcessGroup> world = funcol::init({.timeout = absl::Seconds(60)});
  if (!world.ok()) {
    std::cerr << world.status() << '\n';
    return 1;
  }
  const std::array<int32_t, 1> own = {100 * job_number + world->rank()};
  std::vector<int32_t> all(world->size());
  if (const absl::Status status =
          world->all_gather(funcol::as_buffer(own), funcol::as_buffer(all)).wait();
      !status.ok()) {
    std::cerr << status << '\n';
    return 1;
  }
  std::string line;
  for (const int32_t member : all) line += std::to_string(member) + ';';
  std::cout << line + '\n' << std::flush;
  if (forks) leave_child();
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) return 2;
  for (int left = argc == 3 ? std::strtol(argv[2], nullptr, 10) : 1; left > 0; --left) {
    if (gather_members(std::strtol(argv[1], nullptr, 10), /*forks=*/left > 1) != 0) return 1;
  }
  return 0;
}
