// Who is blamed for a stalled call, given reports from other hosts that are late, old or unsure.
#include "diagnostics/hang_analyzer.h"

#include <vector>

#include "base/status.h"
#include "funcol/funcol.h"
#include "internals/fake_control_plane.h"
#include "support/catch.h"
#include "support/checks.h"

namespace funcol::test {
namespace {

using absl::Milliseconds;
using absl::Seconds;
using detail::kLongAgo;
using detail::WaitReport;

// Rank 0's call has been stalled since time 0.
constexpr absl::Duration kLimit = Seconds(10);
constexpr absl::Duration kOverdue = kLimit;

bool never_known(const absl::Status& /*error*/) { return false; }

class StalledBarrier {
 protected:
  // At `written` the rank is parked in a call that has been stalled since time 0.
  WaitReport::Wait& waits(int rank, const std::vector<int>& awaited, absl::Duration written) {
    WaitReport& report =
        control.states[rank].report = {.written = written, .state = detail::WaitState::kParked};
    report.waits.push_back({.since = {}, .confirmed = written});
    WaitReport::Wait& wait = report.waits.items[0];
    wait.missing.append(awaited);
    wait.call.assign("its own call");
    return wait;
  }

  // The rank also has a call for `awaited` that no thread is blocked in.
  void has_posted(int rank, int awaited) {
    WaitReport& report = control.states[rank].report;
    report.waits.push_back(
        {.since = {}, .confirmed = report.written, .missing = {1, {awaited}}, .awaited = false});
  }

  void answers(int rank, absl::Duration asked) { control.states[rank].probe = {.answered = asked}; }
  void is_silent(int rank, absl::Duration since) {
    control.states[rank].probe = {Seconds(1), since};
  }
  void fails(int rank, const absl::Status& error, absl::Duration since) {
    control.states[rank].error = error;
    control.states[rank].error_since = since;
  }

  detail::HangAnalyzer analyzer(absl::Duration now) {
    const detail::OpContext barrier{.group = "world", .number = 1, .call = "barrier()"};
    return {control,
            {barrier,
             [=] { return barrier; },
             [=] { return barrier.summary(); },
             {missing, false, confirmed},
             absl::ZeroDuration()},
            now};
  }
  absl::Status timeout(absl::Duration after) {
    return analyzer(kOverdue + after).timeout(kLimit, kOverdue, never_known);
  }
  absl::Status propagated_error(absl::Duration now) {
    return analyzer(now).propagated_error(never_known).value_or(detail::RankState()).error;
  }

  FakeControlPlane control;
  std::vector<int> missing{1};
  absl::Duration confirmed = absl::InfiniteDuration();
};

void check_blames(const absl::Status& status, const std::string& words) {
  CHECK_NOTHROW(expect_error(status, absl::StatusCode::kDeadlineExceeded, {words}));
}

TEST_CASE_METHOD(StalledBarrier, "A timeout on one host is reported at once") {
  waits(1, {2}, kOverdue);
  check_blames(timeout(Seconds(0)), "rank 2 did not arrive within 10s, and so kept rank 1");
}

TEST_CASE_METHOD(StalledBarrier, "A timeout waits for an answer that may pass the blame on") {
  is_silent(1, kOverdue - Milliseconds(300));
  CHECK(timeout(Milliseconds(500)).ok());

  answers(1, kOverdue);
  control.states[1].report = {.written = kOverdue, .unsure = true};
  CHECK(timeout(Milliseconds(600)).ok());

  waits(1, {2}, kOverdue);
  is_silent(2, kOverdue + Milliseconds(700));
  CHECK(timeout(Milliseconds(700)).ok());

  answers(2, kOverdue + Milliseconds(700));
  check_blames(timeout(Milliseconds(800)), "rank 2 did not arrive within 10s, and so kept rank 1");
}

TEST_CASE_METHOD(StalledBarrier, "A rank that has long been silent is blamed without much delay") {
  is_silent(1, kOverdue - Seconds(2));
  // Its answer may be waiting to be read, if this rank was the one that stood still.
  CHECK(timeout(Seconds(0)).ok());
  check_blames(timeout(Milliseconds(50)), "rank 1 did not arrive");
}

TEST_CASE_METHOD(StalledBarrier, "A timeout stops waiting for answers after 2 s") {
  answers(1, kOverdue);
  control.states[1].report = {.written = kOverdue, .unsure = true};
  CHECK(timeout(Milliseconds(1999)).ok());
  check_blames(timeout(Seconds(2)), "rank 1 did not arrive");

  // It is spared if another rank is known to be late.
  missing = {1, 2};
  answers(2, kOverdue);
  const absl::Status error = timeout(Seconds(2));
  check_blames(error, "rank 2 did not arrive");
  CHECK(std::string(error.message()).starts_with("rank 2 "));
}

TEST_CASE_METHOD(StalledBarrier,
                 "Waits that go round are a cycle only if each rank is seen absent") {
  const absl::Duration now = Seconds(6);
  waits(0, {1}, now);
  WaitReport::Wait& other = waits(1, {0}, now);
  SECTION("both are") { check_blames(analyzer(now).deadlock(), "in a cycle"); }
  SECTION("one is only silent") {
    (GENERATE(true, false) ? confirmed : other.confirmed) = kLongAgo;
    CHECK(analyzer(now).deadlock().ok());
  }
  SECTION("one was last seen long ago") {
    (GENERATE(true, false) ? confirmed : other.confirmed) = Seconds(3);
    CHECK(analyzer(now).deadlock().ok());
  }
  SECTION("one wait began after the other rank was seen") {
    confirmed = Milliseconds(4200);
    other.since = Milliseconds(4500);
    CHECK(analyzer(now).deadlock().ok());
  }
}

TEST_CASE_METHOD(StalledBarrier, "Ranks that wait only for each other's data blame the network") {
  waits(0, {1}, kOverdue);
  waits(1, {0}, kOverdue).confirmed = kLongAgo;
  answers(1, kOverdue);
  check_blames(timeout(Seconds(0)), "the network brought rank 1 nothing from rank 0");
}

TEST_CASE_METHOD(StalledBarrier, "A wait for many ranks probes a few until its time is up") {
  missing.clear();
  for (int rank = 1; rank < 40; ++rank) missing.push_back(rank);
  analyzer(Seconds(5)).poll_peers();
  CHECK(control.probed == std::vector{1, 2, 3, 4});

  control.probed.clear();
  check_blames(timeout(Seconds(0)), "did not arrive");
  CHECK(control.probed.size() == 16);
}

TEST_CASE_METHOD(StalledBarrier, "A call that a rank has only posted is not followed") {
  const absl::Status older = detail::departure({9}, detail::Presence::kDied, 7, "another call");
  fails(3, older, Seconds(1));
  SECTION("past a blocked rank") {
    waits(1, {2}, kOverdue);
    has_posted(1, 3);
    const absl::Status error = timeout(Seconds(0));
    check_blames(error, "rank 2 did not arrive");
    CHECK(detail::cause_of(error).ranks == std::vector{2});
  }
  SECTION("past a rank that is in its own code") {
    control.states[1].report = {.written = kOverdue};
    has_posted(1, 3);
    CHECK(detail::cause_of(timeout(Seconds(0))).ranks == std::vector{1});
  }
  SECTION("out of a cycle") {
    waits(0, {1}, kOverdue);
    waits(1, {0}, kOverdue).call_id = 77;
    has_posted(GENERATE(0, 1), 3);
    const detail::FailureCause cause = detail::cause_of(
        GENERATE(true, false) ? timeout(Seconds(0)) : analyzer(kOverdue).deadlock());
    CHECK(cause.kind == detail::FailureCause::Kind::kCycle);
    CHECK(cause.ranks == std::vector{0, 1});
    REQUIRE(cause.cycle.size() == 2);
    CHECK((cause.cycle[1] == detail::FailureCause::Edge{1, 0, 77}));
  }
}

TEST_CASE_METHOD(StalledBarrier, "A loss is known by its cause, whatever its message says") {
  const absl::Status words = absl::UnavailableError("rank 5 died or exited");
  fails(1, words, Seconds(0));
  CHECK(propagated_error(Seconds(1)).ok());

  // More ranks than a message names.
  std::vector<int> dead;
  for (int rank = 2; rank < 2000; rank += rank % 10 == 0 ? 3 : 1) dead.push_back(rank);
  const absl::Status loss = detail::with_context(
      detail::departure(dead, detail::Presence::kDied, 7, "a call"), "in other words");
  fails(1, loss, Seconds(0));
  const detail::FailureCause cause = detail::cause_of(propagated_error(Seconds(1)));
  CHECK(cause.ranks == dead);
  CHECK(cause.group == 7);
}

TEST_CASE("A rank that went after a failure is not blamed, and the earliest failure is") {
  using detail::Presence;
  const absl::Status early = absl::DeadlineExceededError("early");
  std::vector<detail::RankState> gone{
      {.rank = 1,
       .presence = Presence::kDied,
       .error = absl::InternalError("late"),
       .error_since = Seconds(2)},
      {.rank = 2, .presence = Presence::kLeft, .error = early, .error_since = Seconds(1)},
      {.rank = 3, .presence = Presence::kLeft}};
  const auto blamed = [&] { return detail::blame_departures(gone, never_known, 7, "a call"); };
  CHECK(blamed() == early);

  // An abort explains no death.
  gone[0].error = absl::AbortedError("aborted");
  CHECK(detail::cause_of(blamed()).kind == detail::FailureCause::Kind::kDied);
  CHECK(detail::cause_of(blamed()).ranks == std::vector{1});
}

}  // namespace
}  // namespace funcol::test
