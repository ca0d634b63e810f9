// Which ranks count as absent from a transfer between hosts, given their answers.
#include "net/straggler_detector.h"

#include <map>
#include <vector>

#include "support/catch.h"

namespace funcol::test {
namespace {

using absl::Milliseconds;
using detail::net::ProgressSample;
using detail::net::Stragglers;

// Rank 0 of 40 began its fifth transfer at time 0.
constexpr uint64_t kTransfer = 5;
constexpr absl::Duration kNow = absl::Seconds(3);
constexpr absl::Duration kJustNow = Milliseconds(2990);

detail::net::StragglerDetector fresh_detector() {
  return {0, 40, kTransfer, absl::ZeroDuration(), kNow};
}

ProgressSample behind(absl::Duration answered) {
  return {{kTransfer - 1, false, {}}, answered, answered};
}

ProgressSample arrived(const Stragglers& misses = {}) {
  return {{kTransfer, false, misses}, kJustNow, kJustNow};
}

TEST_CASE("A rank is absent by its own word, as of when it was asked") {
  auto detector = fresh_detector();
  CHECK_FALSE(detector.weigh(1, arrived()));
  CHECK(detector.weigh(2, behind(kJustNow)));
  CHECK(detector.weigh(3, behind(Milliseconds(2900))));
  CHECK(detector.all_answered());
  CHECK(detector.stragglers().ranks == std::vector{2, 3});
  CHECK(detector.stragglers().certain);
  CHECK(detector.stragglers().seen == Milliseconds(2900));
}

TEST_CASE("An answer from before the transfer says nothing, and silence is only a suspicion") {
  auto detector = fresh_detector();
  ProgressSample sample = behind(Milliseconds(-1));
  sample.asked = kJustNow;
  detector.weigh(1, sample);
  CHECK_FALSE(detector.all_answered());
  CHECK(detector.stragglers().ranks.empty());

  sample.asked = kNow - Milliseconds(201);
  detector.weigh(1, sample);
  CHECK(detector.stragglers().ranks == std::vector{1});
  CHECK_FALSE(detector.stragglers().certain);
}

TEST_CASE("A rank that left before the transfer is absent for certain, however old its answer") {
  auto detector = fresh_detector();
  ProgressSample sample = behind(Milliseconds(-1));
  sample.progress.left = true;
  sample.asked = kNow - Milliseconds(201);
  CHECK(detector.weigh(1, sample));
  CHECK(detector.stragglers().ranks == std::vector{1});
  CHECK(detector.stragglers().certain);
  CHECK(detector.stragglers().seen == kNow);
}

TEST_CASE("What a rank says of others is believed while it is new, and then checked") {
  std::map<int, ProgressSample> answers{{7, arrived()}, {8, behind(kJustNow)}};
  std::vector<int> asked;
  const auto ask = [&](int rank) {
    asked.push_back(rank);
    return answers.at(rank);
  };
  auto detector = fresh_detector();
  SECTION("new") {
    answers[1] = arrived({{-1, 0, 7, 8, 40}, kNow - Milliseconds(900)});
    detector.follow(1, ask);
    CHECK(asked == std::vector{1});
    CHECK(detector.stragglers().ranks == std::vector{7, 8});
    CHECK(detector.stragglers().seen == kNow - Milliseconds(900));
  }
  SECTION("old") {
    answers[1] = arrived({{7, 8}, kNow - Milliseconds(1100)});
    detector.follow(1, ask);
    CHECK(asked == std::vector{1, 7, 8});
    CHECK(detector.stragglers().ranks == std::vector{8});
    CHECK(detector.stragglers().seen == kJustNow);
  }
  SECTION("about a later transfer") {
    answers[1] = arrived({{8}, kJustNow});
    ++answers[1].progress.started;
    detector.follow(1, ask);
    CHECK(detector.stragglers().ranks.empty());
  }
}

}  // namespace
}  // namespace funcol::test
