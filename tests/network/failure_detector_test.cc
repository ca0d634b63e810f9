#include "net/failure_detector.h"

#include <string>
#include <utility>
#include <vector>

#include "support/catch.h"

namespace funcol::test {
namespace {

// One rank of four, whose messages a test hands to whichever rank it likes.
class DetectingRank final : private detail::net::Outbox {
 public:
  static constexpr absl::Duration kHeartbeatLimit = absl::Seconds(10);

  explicit DetectingRank(int rank) : rank_(rank), detector_(rank, 4, kHeartbeatLimit, *this) {
    detector_.note_running({});
  }

  detail::net::FailureDetector* operator->() { return &detector_; }
  void forget_messages() { sent_.clear(); }
  void tell(DetectingRank& other) {
    other->note_heard(rank_, {});
    for (const auto& [rank, message] : sent_) {
      detail::net::Reader reader(message);
      if (rank == kAll || rank == other.rank_) other->on_message(rank_, reader);
    }
  }

 private:
  static constexpr int kAll = -1;

  void send(int rank, const std::string& message) override { sent_.emplace_back(rank, message); }
  void send_to_all(const std::string& message) override { send(kAll, message); }
  void drop(int /*rank*/) override {}

  int rank_;
  detail::net::FailureDetector detector_;
  std::vector<std::pair<int, std::string>> sent_;
};

TEST_CASE("A rank that has parted from another never passes for dead there") {
  const bool parts = GENERATE(false, true);
  DetectingRank left_behind(0);
  DetectingRank leaver(1);
  if (parts) leaver->announce_parting({0});

  const auto check = [&] {
    CHECK(left_behind->presence(1) != detail::Presence::kPresent);
    CHECK(left_behind->gone_without_parting(1) == !parts);
  };

  SECTION("by its own link") {
    leaver.tell(left_behind);
    left_behind->on_closed(1, {});
    check();
  }
  SECTION("by its goodbye") {
    leaver.tell(left_behind);
    left_behind->on_goodbye(1);
    check();
  }
  SECTION("by a witness, on a link that is newer than the parting") {
    DetectingRank witness(2);
    leaver.tell(witness);
    witness.forget_messages();
    witness->on_closed(1, {});
    witness.tell(left_behind);
    check();
  }
  SECTION("by a refusal, once the parting has come by way of another rank") {
    DetectingRank between(2);
    leaver.tell(between);
    between.tell(left_behind);
    left_behind->on_refused(1, {});
    check();
  }
}

TEST_CASE("A refusal shows no death to a rank that may have missed news") {
  DetectingRank rank(0);
  rank->on_refused(1, {});
  REQUIRE(rank->gone_without_parting(1));

  SECTION("in a pause") {
    rank->note_running(DetectingRank::kHeartbeatLimit);
    CHECK_FALSE(rank->gone_without_parting(1));
  }
  SECTION("behind a cut") {
    rank->on_unreachable(2);
    CHECK_FALSE(rank->gone_without_parting(1));
  }
}

TEST_CASE("A link that ends just after a long silence shows no death") {
  // The rank gave this one up, and a reset discarded all but its oldest messages.
  const bool at_once = GENERATE(false, true);
  DetectingRank rank(0);
  rank->note_heard(1, {});
  for (int second = 1; second < 9; ++second) rank->note_running(absl::Seconds(second));
  rank->note_heard(1, absl::Seconds(9));
  rank->on_closed(1, absl::Seconds(at_once ? 9 : 11));
  CHECK(rank->presence(1) == (at_once ? detail::Presence::kCutOff : detail::Presence::kDied));
}

TEST_CASE("A dead rank whose link stays open and falls silent is no cut") {
  DetectingRank rank(0);
  rank->note_heard(1, {});
  rank->on_refused(1, {});
  rank->on_unreachable(1);
  CHECK(rank->presence(1) == detail::Presence::kDied);
  CHECK_FALSE(rank->knows_of_cut());
}

}  // namespace
}  // namespace funcol::test
