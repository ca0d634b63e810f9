#pragma once

#include <cstdint>

namespace funcol::test {

// What this process holds. Its own heap, which stays for good, counts only in `shared_bytes`.
struct Census {
  static Census take();

  int descriptors = 0;
  int threads = 0;
  // That it has mapped.
  int other_heaps = 0;
  int all_mappings = 0;
  int64_t shared_bytes = 0;
};

// Waits for the process to hold no more than it did at `before`, since peers let go in their own
// time. Throws if it never does.
void expect_nothing_leaked(const Census& before);

}  // namespace funcol::test
