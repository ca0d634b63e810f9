// Which ranks count as absent from a transfer between hosts, given their answers.
#include "gloo/straggler_detector.h"

#include <map>
#include <vector>

#include "support/catch.h"

namespace funcol::test {
namespace {

using absl::Milliseconds;
using detail::net::Absence;
using detail::net::ProgressSample;

// Rank 0 of 40 began its fifth transfer at time 0.
constexpr uint64_t kTransfer = 5;
constexpr absl::Duration kNow = absl::Seconds(3);
constexpr absl::Duration kJustNow = Milliseconds(2990);

detail::net::StragglerDetector fresh_roll() {
  return {0, 40, kTransfer, absl::ZeroDuration(), kNow};
}

ProgressSample behind(absl::Duration answered) {
  return {{kTransfer - 1, false, {}}, answered, answered};
}

ProgressSample arrived(const Absence& misses = {}) {
  return {{kTransfer, false, misses}, kJustNow, kJustNow};
}

TEST_CASE("A rank is absent by its own word, as of when it was asked") {
  auto roll = fresh_roll();
  CHECK_FALSE(roll.weigh(1, arrived()));
  CHECK(roll.weigh(2, behind(kJustNow)));
  CHECK(roll.weigh(3, behind(Milliseconds(2900))));
  CHECK(roll.all_heard());
  CHECK(roll.absence().ranks == std::vector{2, 3});
  CHECK(roll.absence().certain);
  CHECK(roll.absence().seen == Milliseconds(2900));
}

TEST_CASE("An answer from before the transfer says nothing, and silence is only a suspicion") {
  auto roll = fresh_roll();
  ProgressSample sighting = behind(Milliseconds(-1));
  sighting.asked = kJustNow;
  roll.weigh(1, sighting);
  CHECK_FALSE(roll.all_heard());
  CHECK(roll.absence().ranks.empty());

  sighting.asked = kNow - Milliseconds(201);
  roll.weigh(1, sighting);
  CHECK(roll.absence().ranks == std::vector{1});
  CHECK_FALSE(roll.absence().certain);
}

TEST_CASE("What a rank says of others is believed while it is new, and then checked") {
  std::map<int, ProgressSample> answers{{7, arrived()}, {8, behind(kJustNow)}};
  std::vector<int> asked;
  const auto ask = [&](int rank) {
    asked.push_back(rank);
    return answers.at(rank);
  };
  auto roll = fresh_roll();
  SECTION("new") {
    answers[1] = arrived({{-1, 0, 7, 8, 40}, kNow - Milliseconds(900)});
    roll.follow(1, ask);
    CHECK(asked == std::vector{1});
    CHECK(roll.absence().ranks == std::vector{7, 8});
    CHECK(roll.absence().seen == kNow - Milliseconds(900));
  }
  SECTION("old") {
    answers[1] = arrived({{7, 8}, kNow - Milliseconds(1100)});
    roll.follow(1, ask);
    CHECK(asked == std::vector{1, 7, 8});
    CHECK(roll.absence().ranks == std::vector{8});
    CHECK(roll.absence().seen == kJustNow);
  }
  SECTION("about a later transfer") {
    answers[1] = arrived({{8}, kJustNow});
    ++answers[1].standing.started;
    roll.follow(1, ask);
    CHECK(roll.absence().ranks.empty());
  }
}

}  // namespace
}  // namespace funcol::test
