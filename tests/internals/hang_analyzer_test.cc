// Who is blamed for a standstill, given reports from other hosts that are late, old or unsure.
#include "runtime/hang_analyzer.h"

#include <algorithm>
#include <vector>

#include "base/status.h"
#include "funcol/funcol.h"
#include "internals/fake_backend.h"
#include "support/catch.h"
#include "support/checks.h"

namespace funcol::test {
namespace {

using absl::Milliseconds;
using absl::Seconds;
using detail::kLongAgo;
using detail::WaitReport;

// Rank 0's call has stood still since time 0.
constexpr absl::Duration kLimit = Seconds(10);
constexpr absl::Duration kOverdue = kLimit;

class StillBarrier final : public detail::Operation {
 public:
  StillBarrier()
      : Operation({detail::CallName("barrier"), BufferOptions(), SourceLocation::current()}) {}
  std::string arguments() const override { return {}; }
  absl::Status begin(detail::Transfer& /*transfer*/) override { return absl::OkStatus(); }
};

class Standoff {
 protected:
  // At `written` the rank is parked in a call that has stood still since time 0.
  WaitReport::Wait& waits(int rank, const std::vector<int>& awaited, absl::Duration written) {
    WaitReport& report = backend.reports[rank] = {
        .written = written, .state = detail::WaitState::kParked, .count = 1};
    WaitReport::Wait& wait = report.waits[0];
    wait.confirmed = written;
    wait.missing_count = static_cast<int>(awaited.size());
    std::ranges::copy(awaited, wait.missing.begin());
    wait.call.assign("its own call");
    return wait;
  }

  // The rank also has a call for `awaited` that no thread is blocked in.
  void has_posted(int rank, int awaited) {
    WaitReport& report = backend.reports[rank];
    report.waits[report.count++] = {.since = {},
                                    .confirmed = report.written,
                                    .missing_count = 1,
                                    .missing = {awaited},
                                    .call = {},
                                    .awaited = false};
  }

  void answers(int rank, absl::Duration asked) { backend.contacts[rank] = {.answered = asked}; }
  void is_silent(int rank, absl::Duration since) { backend.contacts[rank] = {Seconds(1), since}; }

  detail::HangAnalyzer inquire(absl::Duration now) {
    return {backend,
            rank_error_,
            {{"world", 1, false}, barrier_, missing, absl::ZeroDuration(), in_transit, confirmed},
            now};
  }
  absl::Status timeout(absl::Duration after) {
    return inquire(kOverdue + after).timeout(kLimit, kOverdue);
  }

  FakeBackend backend;
  std::vector<int> missing{1};
  bool in_transit = false;
  absl::Duration confirmed = absl::InfiniteDuration();

 private:
  detail::RankError rank_error_{backend};
  StillBarrier barrier_;
};

void check_blames(const absl::Status& status, const std::string& words) {
  CHECK_NOTHROW(expect_error(status, absl::StatusCode::kDeadlineExceeded, {words}));
}

TEST_CASE_METHOD(Standoff, "A timeout on one host is reported at once") {
  waits(1, {2}, kOverdue);
  check_blames(timeout(Seconds(0)), "rank 2 did not arrive within 10s, and so kept rank 1");
}

TEST_CASE_METHOD(Standoff, "A timeout waits for an answer that may pass the blame on") {
  is_silent(1, kOverdue - Milliseconds(300));
  CHECK(timeout(Milliseconds(500)).ok());

  answers(1, kOverdue);
  backend.reports[1] = {.written = kOverdue, .unsure = true};
  CHECK(timeout(Milliseconds(600)).ok());

  waits(1, {2}, kOverdue);
  is_silent(2, kOverdue + Milliseconds(700));
  CHECK(timeout(Milliseconds(700)).ok());

  answers(2, kOverdue + Milliseconds(700));
  check_blames(timeout(Milliseconds(800)), "rank 2 did not arrive within 10s, and so kept rank 1");
}

TEST_CASE_METHOD(Standoff, "A rank that has long been silent is blamed without much delay") {
  is_silent(1, kOverdue - Seconds(2));
  // Its answer may be waiting to be read, if this rank was the one that stood still.
  CHECK(timeout(Seconds(0)).ok());
  check_blames(timeout(Milliseconds(50)), "rank 1 did not arrive");
}

TEST_CASE_METHOD(Standoff, "A timeout stops waiting for answers after 2 s") {
  answers(1, kOverdue);
  backend.reports[1] = {.written = kOverdue, .unsure = true};
  CHECK(timeout(Milliseconds(1999)).ok());
  check_blames(timeout(Seconds(2)), "rank 1 did not arrive");

  // It is spared if another rank is known to be late.
  missing = {1, 2};
  answers(2, kOverdue);
  const absl::Status error = timeout(Seconds(2));
  check_blames(error, "rank 2 did not arrive");
  CHECK(std::string(error.message()).starts_with("rank 2 "));
}

TEST_CASE_METHOD(Standoff, "Waits that go round are a cycle only if each rank is seen absent") {
  const absl::Duration now = Seconds(6);
  waits(0, {1}, now);
  WaitReport::Wait& other = waits(1, {0}, now);
  SECTION("both are") { check_blames(inquire(now).deadlock(), "in a cycle"); }
  SECTION("one is only silent") {
    (GENERATE(true, false) ? confirmed : other.confirmed) = kLongAgo;
    CHECK(inquire(now).deadlock().ok());
  }
  SECTION("one was last seen long ago") {
    (GENERATE(true, false) ? confirmed : other.confirmed) = Seconds(3);
    CHECK(inquire(now).deadlock().ok());
  }
  SECTION("one wait began after the other rank was seen") {
    confirmed = Milliseconds(4200);
    other.since = Milliseconds(4500);
    CHECK(inquire(now).deadlock().ok());
  }
}

TEST_CASE_METHOD(Standoff, "Ranks that wait only for each other's data blame the network") {
  waits(0, {1}, kOverdue);
  waits(1, {0}, kOverdue).confirmed = kLongAgo;
  answers(1, kOverdue);
  check_blames(timeout(Seconds(0)), "the network brought rank 1 nothing from rank 0");
}

TEST_CASE_METHOD(Standoff, "A wait for many ranks asks after a few until its time is up") {
  missing.clear();
  for (int rank = 1; rank < 40; ++rank) missing.push_back(rank);
  inquire(Seconds(5)).poll_peers();
  CHECK(backend.asked == std::vector{1, 2, 3, 4});

  backend.asked.clear();
  check_blames(timeout(Seconds(0)), "did not arrive");
  CHECK(backend.asked.size() == 16);
}

TEST_CASE_METHOD(Standoff, "A call that a rank has only posted is not followed") {
  const absl::Status older = detail::departure({9}, detail::Presence::kDied, 7, "another call");
  backend.plights[3] = detail::ErrorReport::of(older, Seconds(1));
  SECTION("past a blocked rank") {
    waits(1, {2}, kOverdue);
    has_posted(1, 3);
    const absl::Status error = timeout(Seconds(0));
    check_blames(error, "rank 2 did not arrive");
    CHECK(detail::cause_of(error).ranks == std::vector{2});
  }
  SECTION("past a rank that is in its own code") {
    backend.reports[1] = {.written = kOverdue};
    has_posted(1, 3);
    CHECK(detail::cause_of(timeout(Seconds(0))).ranks == std::vector{1});
  }
  SECTION("out of a cycle") {
    waits(0, {1}, kOverdue);
    waits(1, {0}, kOverdue).call_id = 77;
    has_posted(GENERATE(0, 1), 3);
    const detail::FailureCause cause = detail::cause_of(
        GENERATE(true, false) ? timeout(Seconds(0)) : inquire(kOverdue).deadlock());
    CHECK(cause.kind == detail::FailureCause::Kind::kCycle);
    CHECK(cause.ranks == std::vector{0, 1});
    REQUIRE(cause.cycle.size() == 2);
    CHECK((cause.cycle[1] == detail::FailureCause::Edge{1, 0, 77}));
  }
}

TEST_CASE_METHOD(Standoff, "A loss is known by its cause, whatever its message says") {
  const absl::Status words = absl::UnavailableError("rank 5 died or exited");
  backend.plights[1] = detail::ErrorReport::of(words, Seconds(0));
  CHECK(inquire(Seconds(1)).propagated_error().ok());

  // More ranks than a message names.
  std::vector<int> dead;
  for (int rank = 2; rank < 2000; rank += rank % 10 == 0 ? 3 : 1) dead.push_back(rank);
  const absl::Status loss = detail::with_context(
      detail::departure(dead, detail::Presence::kDied, 7, "a call"), "in other words");
  backend.plights[1] = detail::ErrorReport::of(loss, Seconds(0));
  const detail::FailureCause cause = detail::cause_of(inquire(Seconds(1)).propagated_error());
  CHECK(cause.ranks == dead);
  CHECK(cause.group == 7);
}

}  // namespace
}  // namespace funcol::test
