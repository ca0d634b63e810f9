#pragma once

#include <cstdint>
#include <random>

namespace funcol::detail {

// Uses the system's entropy, so that forked processes do not repeat each other's ids.
inline uint64_t random_id() {
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy();
}

}  // namespace funcol::detail
