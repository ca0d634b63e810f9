// A rank that prints 100 * JOB_NUMBER + rank for each member of its world, as gathered from them.
// Usage: job_member JOB_NUMBER
#include <array>
#include <cstdlib>
#include <iostream>
#include <vector>

#include "funcol/process_group/init.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const absl::StatusOr<funcol::ProcessGroup> world = funcol::init({.timeout = absl::Seconds(60)});
  if (!world.ok()) {
    std::cerr << world.status() << '\n';
    return 1;
  }
  const std::array<int32_t, 1> own = {100 * std::atoi(argv[1]) + world->rank()};
  std::vector<int32_t> all(world->size());
  if (const absl::Status status =
          world->all_gather(funcol::as_buffer(own), funcol::as_buffer(all)).wait();
      !status.ok()) {
    std::cerr << status << '\n';
    return 1;
  }
  for (const int32_t member : all) std::cout << member << ';';
  std::cout << '\n';
  return 0;
}
