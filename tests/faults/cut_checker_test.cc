// The checker, on made-up outcomes of trials across hosts.
#include <algorithm>
#include <set>

#include "base/lists.h"
#include "diagnostics/failure_cause.h"
#include "faults/checker.h"
#include "support/catch.h"

namespace funcol::tools::faults {
namespace {

using enum Violation;
using Found = std::set<Violation>;
using Ranks = std::vector<int>;

absl::Status unreachable(const Ranks& in_words, const Ranks& in_cause) {
  return detail::with_cause(
      absl::UnavailableError(detail::name_ranks(in_words) + " died or became unreachable"),
      {detail::FailureCause::Kind::kDied, in_cause});
}

absl::Status unreachable(const Ranks& ranks) { return unreachable(ranks, ranks); }

// The last rank is the victim, at time 0. Ranks on its host blame rank 0, and the others blame it.
struct AcrossHosts {
  explicit AcrossHosts(const Ranks& hosts, FaultKind kind = FaultKind::kCut)
      : trial{.plan = Plan(MeshSpec::make({"all"}, {static_cast<int>(hosts.size())}).value()),
              .fault = {.kind = kind, .victim = static_cast<int>(hosts.size()) - 1},
              .timeout = absl::Seconds(8),
              .hosts = hosts} {
    seen.injection = Injection{.moment = Moment::kInCall};
    for (const int host : hosts) {
      const int blamed = kind == FaultKind::kCut && host == hosts.back() ? 0 : trial.fault.victim;
      seen.ranks.push_back({.reported = true,
                            .ended = true,
                            .errors = {{unreachable({blamed}), 0, absl::Milliseconds(500)}}});
    }
  }

  // The members of `groups` get their group from shrink, and the other ranks are refused.
  Found if_these_go_on(const std::vector<Ranks>& groups) {
    for (RankOutcome& outcome : seen.ranks) {
      outcome.recovery = Recovery{.shrink = absl::FailedPreconditionError("no majority")};
    }
    for (const Ranks& group : groups) {
      for (const int rank : group) seen.ranks[rank].recovery = Recovery{.members = group};
    }
    return found();
  }

  Found if_told(int rank, const absl::Status& error) const {
    AcrossHosts changed = *this;
    changed.seen.ranks[rank].errors[0].status = error;
    return changed.found();
  }

  Found found() const {
    Found violations;
    for (const Finding& finding : check_trial(trial, seen).findings) {
      violations.insert(finding.violation);
    }
    return violations;
  }

  Trial trial;
  Observation seen;
};

TEST_CASE("after a host is cut from all, only the whole majority goes on") {
  AcrossHosts run({0, 0, 1, 1, 2, 2});
  CHECK(run.if_these_go_on({{0, 1, 2, 3}}).empty());
  CHECK(run.if_these_go_on({{0, 1, 2, 3}, {4, 5}}) == Found{kSecondSide});
  CHECK(run.if_these_go_on({{0, 1}, {2, 3}}) == Found{kSecondSide});
  CHECK(run.if_these_go_on({}) == Found{kWrongSurvivors});
  for (const Ranks& group : {Ranks{4, 5}, {0, 1}, {0, 1, 2}, {0, 1, 4, 5}, {0, 1, 2, 3, 4, 5}}) {
    CAPTURE(group);
    CHECK(run.if_these_go_on({group}) == Found{kWrongSurvivors});
  }
  CHECK(AcrossHosts({0, 0, 1, 2, 3}).if_these_go_on({{0, 1, 2}}) == Found{kWrongSurvivors});
}

TEST_CASE("the majority is of ranks, and a tie goes to the side of rank 0") {
  CHECK(AcrossHosts({0, 0, 1, 1}).if_these_go_on({{0, 1}}).empty());
  CHECK(AcrossHosts({0, 0, 1, 1}).if_these_go_on({{2, 3}}) == Found{kWrongSurvivors});
  CHECK(AcrossHosts({0, 1, 2, 2, 2}).if_these_go_on({{2, 3, 4}}).empty());
  CHECK(AcrossHosts({0, 1, 2, 2, 2}).if_these_go_on({{0, 1}}) == Found{kWrongSurvivors});
}

TEST_CASE("after one path is cut, either end may go on with the rest, but not both") {
  AcrossHosts run({0, 0, 1, 1, 2, 2});
  run.trial.fault.far_host = 0;
  CHECK(run.if_these_go_on({{0, 1, 2, 3}}).empty());
  CHECK(run.if_these_go_on({{2, 3, 4, 5}}).empty());
  for (const Ranks& group : {Ranks{2, 3}, {0, 1, 2, 3, 4, 5}, {0, 2, 3}, {0, 1, 4, 5}}) {
    CAPTURE(group);
    CHECK(run.if_these_go_on({group}) == Found{kWrongSurvivors});
  }
}

TEST_CASE("each member of the group that goes on must have it, and it must work") {
  AcrossHosts run({0, 0, 1});
  REQUIRE(run.if_these_go_on({{0, 1}}).empty());
  SECTION("a member was refused") {
    run.seen.ranks[1].recovery = run.seen.ranks[2].recovery;
    CHECK(run.found() == Found{kWrongSurvivors});
  }
  SECTION("an outsider has the group") {
    run.seen.ranks[2].recovery = run.seen.ranks[1].recovery;
    CHECK(run.found() == Found{kWrongSurvivors});
  }
  SECTION("a call on it fails") {
    run.seen.ranks[1].recovery = Recovery{.members = {0, 1}, .calls = unreachable({2})};
    CHECK(run.found() == Found{kWrongError});
  }
  SECTION("the losing side only times out") {
    run.seen.ranks[2].recovery = Recovery{.shrink = absl::DeadlineExceededError("")};
    CHECK(run.found() == Found{kWrongError});
  }
}

TEST_CASE("after a cut an error names only ranks across a path that was cut") {
  AcrossHosts run({0, 0, 1, 1, 2, 2});
  REQUIRE(run.if_these_go_on({{0, 1, 2, 3}}).empty());
  SECTION("a whole host") {
    CHECK(run.if_told(0, unreachable({4, 5})).empty());
    CHECK(run.if_told(4, unreachable({0, 1, 3})).empty());
    for (const absl::Status& wrong :
         {unreachable({2}), unreachable({1, 4}), unreachable({4}, {2}), unreachable({2}, {4}),
          unreachable({4}, {}), unreachable({6}), absl::UnavailableError("the network is down")}) {
      CAPTURE(wrong);
      CHECK(run.if_told(0, wrong) == Found{kWrongCulprit});
    }
    CHECK(run.if_told(0, detail::with_cause(absl::DeadlineExceededError("rank 4 is late"),
                                            {detail::FailureCause::Kind::kLate, {4}})) ==
          Found{kWrongError});
    run.seen.ranks[2].errors.clear();
    CHECK(run.found() == Found{kWrongError});
  }
  SECTION("one path") {
    run.trial.fault.far_host = 0;
    CHECK(run.if_told(2, unreachable({0})).empty());
    CHECK(run.if_told(2, unreachable({3})) == Found{kWrongCulprit});
    CHECK(run.if_told(4, unreachable({2})) == Found{kWrongCulprit});
    CHECK(run.if_told(4, unreachable({5})) == Found{kWrongCulprit});
    run.seen.ranks[2].errors.clear();
    CHECK(run.found().empty());
  }
}

TEST_CASE("across hosts a death is named within a second, unless the machine is that busy") {
  AcrossHosts run({0, 0, 1}, FaultKind::kKill);
  CHECK(run.found().empty());
  run.seen.ranks[1].errors[0].at = absl::Milliseconds(1001);
  CHECK(run.found() == Found{kLateError});
  run.seen.ranks[0].runnable = absl::Milliseconds(300);
  CHECK_FALSE(check_trial(run.trial, run.seen).inconclusive);
  run.seen.ranks[0].runnable = absl::Milliseconds(600);
  CHECK(check_trial(run.trial, run.seen).inconclusive);
}

}  // namespace
}  // namespace funcol::tools::faults
