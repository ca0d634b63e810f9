#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <string>
#include <vector>

namespace funcol::detail {

struct GroupSpec {
  // The same on all members, and unlike that of any other group of the world.
  uint64_t key = 0;
  // As for Backend::join.
  uint64_t parent_key = 0;
  std::string name;
  std::vector<int> world_ranks;
  int rank = 0;
  absl::Duration timeout;
};

}  // namespace funcol::detail
