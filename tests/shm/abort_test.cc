#include <absl/time/clock.h>

#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

TEST_CASE("A call that one rank has finished is not failed by that rank's abort") {
  // The abort must fall between two of the other rank's looks, which takes many tries.
  constexpr int kTries = 3000;
  on_failing_ranks(2, [](const ProcessGroup& world) {
    for (int attempt = 0; attempt < kTries; ++attempt) {
      const ProcessGroup group = *ok(world.subgroup({0, 1}));
      if (world.rank() == 1) absl::SleepFor(absl::Microseconds(attempt % 50));
      ok(group.barrier().wait());
      if (world.rank() == 1) group.abort("it is done");
      ok(world.barrier().wait());
    }
  });
}

}  // namespace
}  // namespace funcol::test
