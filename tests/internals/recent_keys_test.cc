#include "base/recent_keys.h"

#include "support/catch.h"

namespace funcol::detail {
namespace {

TEST_CASE("a recent key is a repeat for its whole age, however many keys follow") {
  RecentKeys keys(absl::Seconds(60));
  CHECK(keys.insert(0, absl::ZeroDuration()));
  const absl::Duration first = absl::Seconds(GENERATE(0, 1, 59, 60, 1000));
  CHECK(keys.insert(1, first));
  int repeats = 0;
  for (int tick = 0; tick < 6000; ++tick) {
    repeats += keys.insert(2 + tick, first + absl::Milliseconds(10 * tick)) ? 0 : 1;
  }
  CHECK(repeats == 0);
  CHECK_FALSE(keys.insert(1, first + absl::Milliseconds(59999)));
}

TEST_CASE("a steady stream of keys leaves none that is older than twice the age") {
  RecentKeys keys(absl::Seconds(60));
  for (int second = 0; second < 1000; ++second) keys.insert(second, absl::Seconds(second));
  int remembered = 0;
  for (int key = 0; key < 1000 - 120; ++key) {
    remembered += keys.insert(key, absl::Seconds(999)) ? 0 : 1;
  }
  CHECK(remembered == 0);
}

}  // namespace
}  // namespace funcol::detail
