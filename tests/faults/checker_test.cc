// The checker, on made-up outcomes.
#include "faults/checker.h"

#include <set>

#include "diagnostics/failure_cause.h"
#include "faults/report.h"
#include "support/catch.h"

namespace funcol::tools::faults {
namespace {

using absl::Milliseconds;
using enum Violation;
using Violations = std::set<Violation>;
using Cause = detail::FailureCause::Kind;

absl::Status lost(const std::vector<int>& ranks, const std::string& message) {
  return detail::with_cause(absl::UnavailableError(message), {Cause::kDied, ranks});
}

absl::Status timed_out(Cause kind, const std::vector<int>& ranks, const std::string& message) {
  return detail::with_cause(absl::DeadlineExceededError(message), {kind, ranks});
}

const absl::Status kDeath = lost(
    {2},
    R"(rank 2 died or exited before finishing call 2 of group "tp", for which rank 3 called barrier())");
const absl::Status kLateness = timed_out(Cause::kLate, {2}, "rank 2 did not arrive within 300ms");

absl::Status disagreeing(const std::string& sides) {
  return detail::with_cause(
      absl::FailedPreconditionError("ranks disagree on call 2 of group \"world\": " + sides),
      {Cause::kDisagreement});
}

// Rank 2 of four is hit 10 ms in, at step 1, and rank r hears of it r + 1 ms later.
struct MadeUp {
  MadeUp(FaultKind kind, const absl::Status& error)
      : trial{.plan =
                  Plan::of({parse_mesh("dp=2,tp=2").value(),
                            std::vector(3, Step{.parts = std::vector<Part>(4), .on_world = true})})
                      .value(),
              .fault = {.kind = kind, .victim = 2, .step = 1},
              .timeout = Milliseconds(300)} {
    seen.injection = {Moment::kInCopy, Milliseconds(10), "odd.cc:7"};
    const absl::Duration wait = kind == FaultKind::kStall ? trial.timeout : absl::ZeroDuration();
    for (int rank = 0; rank < 4; ++rank) {
      RankOutcome& outcome = seen.ranks.emplace_back();
      if (kind == FaultKind::kKill && rank == 2) continue;
      outcome.reported = outcome.ended = true;
      if (!error.ok()) outcome.errors = {{error, 1, wait + Milliseconds(11 + rank)}};
    }
  }

  TrialResult checked() const { return check_trial(trial, seen); }
  Violations violations() const {
    Violations found;
    for (const Finding& finding : checked().findings) found.insert(finding.violation);
    return found;
  }
  Violations violations_if_rank_1_gets(const absl::Status& error) {
    seen.ranks[1].errors[0].status = error;
    return violations();
  }

  Trial trial;
  Observation seen;
};

TEST_CASE("a death that all survivors name passes, and is timed") {
  const TrialResult result = MadeUp(FaultKind::kKill, kDeath).checked();
  CHECK(result.findings.empty());
  CHECK(result.circumstance == "in a large copy");
  CHECK(result.detection_times == std::vector{Milliseconds(1), Milliseconds(2), Milliseconds(4)});
}

TEST_CASE("each bad outcome of a kill is found") {
  MadeUp run(FaultKind::kKill, kDeath);
  SECTION("a bystander is blamed") {
    for (const char* message :
         {"rank 3 left the group, since rank 2 died", "ranks 2, 3 died", "rank 21 died",
          "a peer died", "subrank 2 died", "rank -1 died, as did rank 2"}) {
      INFO(message);
      CHECK(run.violations_if_rank_1_gets(lost({2}, message)) == Violations{kWrongCulprit});
    }
  }
  SECTION("the words are right, and the cause is not") {
    const std::string words = "rank 2 died";
    CHECK(run.violations_if_rank_1_gets(lost({2}, words)).empty());
    CHECK(run.violations_if_rank_1_gets(lost({3}, words)) == Violations{kWrongCulprit});
    CHECK(run.violations_if_rank_1_gets(lost({2, 3}, words)) == Violations{kWrongCulprit});
    CHECK(run.violations_if_rank_1_gets(absl::UnavailableError(words)) ==
          Violations{kWrongCulprit});
    CHECK(run.violations_if_rank_1_gets(detail::with_cause(
              absl::UnavailableError(words), {Cause::kAborted, {2}})) == Violations{kWrongError});
  }
  SECTION("an error of init has only words") {
    run.seen.ranks[1].errors[0].step = kInitStep;
    CHECK(run.violations_if_rank_1_gets(absl::UnavailableError("rank 2 died")).empty());
    CHECK(run.violations_if_rank_1_gets(absl::UnavailableError("rank 3 died")) ==
          Violations{kWrongCulprit});
  }
  SECTION("only a later call in flight blames one") {
    run.seen.ranks[1].errors.push_back({lost({0}, "rank 0 left"), 1, Milliseconds(20)});
    CHECK(run.violations() == Violations{kWrongCulprit});
  }
  SECTION("it takes a timeout") {
    CHECK(run.violations_if_rank_1_gets(kLateness) == Violations{kWrongError});
  }
  SECTION("a survivor notices nothing") {
    run.seen.ranks[3].errors.clear();
    CHECK(run.violations() == Violations{kWrongError});
  }
  SECTION("an error comes before the fault") {
    run.seen.ranks[0].errors[0].at = Milliseconds(9);
    CHECK(run.violations() == Violations{kWrongError});
  }
  SECTION("the victim itself had a wrong value") {
    run.seen.ranks[2].wrong_value = "element 0 is 1";
    CHECK(run.violations() == Violations{kWrongValue});
  }
  SECTION("a survivor hangs") {
    run.seen.hung = true;
    run.seen.ranks[3] = {};
    CHECK(run.violations() == Violations{kHang});
    CHECK(run.checked().findings[0].message == "rank 3 got neither a result nor an error");
  }
  SECTION("a survivor crashes, and leaves something") {
    run.seen.crashes = {"rank 0 was killed by signal 11"};
    run.seen.leftovers = {"/dev/shm/funcol-1"};
    CHECK(run.violations() == Violations{kCrash, kLeftBehind});
  }
}

TEST_CASE("a timeout may report a death only if nobody got through init") {
  MadeUp run(FaultKind::kKill, kLateness);
  run.seen.injection->moment = Moment::kInit;
  for (const int rank : {0, 1, 3}) run.seen.ranks[rank].errors[0].step = kInitStep;
  CHECK(run.violations().empty());
  CHECK(run.checked().circumstance == "in init, by its timeout");
  run.seen.ranks[0].errors[0] = {kDeath, kMeshStep, Milliseconds(20)};
  CHECK(run.violations() == Violations{kWrongError});
}

TEST_CASE("a stall must time out, and is timed beyond the timeout") {
  MadeUp run(FaultKind::kStall, kLateness);
  run.seen.ranks[2].errors[0].status = lost({0}, "rank 0 died or exited");
  CHECK(run.violations().empty());
  CHECK(run.checked().detection_times ==
        std::vector{Milliseconds(1), Milliseconds(2), Milliseconds(4)});
  CHECK(run.violations_if_rank_1_gets(kDeath) == Violations{kWrongError});
  CHECK(run.violations_if_rank_1_gets(timed_out(Cause::kLate, {3}, "rank 3 did not arrive")) ==
        Violations{kWrongCulprit});
}

TEST_CASE("a short stall must do no harm, and must have happened") {
  MadeUp run(FaultKind::kPause, absl::OkStatus());
  CHECK(run.violations().empty());
  CHECK(MadeUp(FaultKind::kPause, kLateness).violations() == Violations{kWrongError});
  run.seen.injection.reset();
  CHECK(run.violations() == Violations{kWrongError});
}

TEST_CASE("a mismatch must set the victim apart, with its file and line") {
  const std::string others = "ranks 0, 1, 3 called f(1) at a.cc:1; ";
  MadeUp run(FaultKind::kMismatch, disagreeing(others + "rank 2 called f(2) at odd.cc:7"));
  CHECK(run.violations().empty());
  SECTION("wrong accounts") {
    for (const char* sides :
         {"ranks 0, 1 called f(1) at a.cc:1; ranks 2, 3 called f(2) at odd.cc:7",
          "ranks 0, 1, 2 called f(1) at a.cc:1; rank 3 called f(2) at odd.cc:7",
          "ranks 0, 1 called f(1); rank 2 called f(2) at odd.cc:7; rank 3 called f(3)",
          "ranks 0, 1 called f(1), and rank 3 called f(3); rank 2 called f(2) at odd.cc:7",
          "rank 2 called f(2) at odd.cc:7; rank 0 is late"}) {
      INFO(sides);
      CHECK(run.violations_if_rank_1_gets(disagreeing(sides)) == Violations{kWrongCulprit});
    }
    CHECK(run.violations_if_rank_1_gets(kDeath) == Violations{kWrongCulprit});
    const absl::Status bare =
        absl::FailedPreconditionError(others + "rank 2 called f(2) at odd.cc:7");
    CHECK(run.violations_if_rank_1_gets(detail::with_cause(bare, {Cause::kDisagreement})) ==
          Violations{kWrongCulprit});
    CHECK(run.violations_if_rank_1_gets(
              disagreeing("rank 2 called f(2), and ranks 0, 1, 3 called f(1) at odd.cc:7")) ==
          Violations{kWrongError});
    CHECK(run.violations_if_rank_1_gets(disagreeing(others + "rank 2 called f(2) at odd.cc:70")) ==
          Violations{kWrongError});
    CHECK(run.violations_if_rank_1_gets(
              disagreeing("rank 2 called f(2); ranks 0, 1, 3 called f(1) at odd.cc:7")) ==
          Violations{kWrongError});
  }
  SECTION("the call succeeds on one rank") {
    run.seen.ranks[0].errors[0].step = 2;
    CHECK(run.violations() == Violations{kWrongValue});
  }
  SECTION("a cycle answers only for the wrong dim") {
    const std::string cycle = "ranks wait for each other in a cycle: ";
    const absl::Status right =
        timed_out(Cause::kCycle, {0, 2}, cycle + "rank 2 at odd.cc:7 for rank 0 at a.cc:1");
    CHECK(run.violations_if_rank_1_gets(right) == Violations{kWrongCulprit});
    run.trial.fault.difference = Difference::kMeshDim;
    CHECK(run.violations_if_rank_1_gets(right).empty());
    CHECK(run.checked().circumstance == "mesh dim, as a cycle");
    for (const absl::Status& wrong :
         {timed_out(Cause::kCycle, {0, 2}, cycle + "rank 1 at odd.cc:7 for rank 0"),
          timed_out(Cause::kCycle, {0, 1}, cycle + "rank 2 at odd.cc:7 for rank 0"),
          timed_out(Cause::kCycle, {0, 2}, "rank 2 at odd.cc:7 is late for rank 0"),
          timed_out(Cause::kLate, {0, 2}, cycle + "rank 2 at odd.cc:7 for rank 0")}) {
      CHECK(run.violations_if_rank_1_gets(wrong) == Violations{kWrongCulprit});
    }
  }
  SECTION("split sizes must name a pair that has the victim") {
    const auto objecting = [](const std::string& objection) {
      return MadeUp(FaultKind::kMismatch,
                    disagreeing("rank 0 called f(0)" + objection +
                                "; rank 1 called f(1); rank 2 called f(2) at odd.cc:7"));
    };
    for (const auto& [objection, violations] : std::vector<std::pair<std::string, Violations>>{
             {", where rank 2 sends 4, but rank 0 expects 5", {}},
             {", where rank 1 sends 4, but rank 0 expects 5", {kWrongCulprit}},
             {"", {kWrongCulprit}}}) {
      MadeUp splits = objecting(objection);
      splits.trial.fault.difference = Difference::kSplits;
      CHECK(splits.violations() == violations);
    }
  }
}

TEST_CASE("a busy machine excuses only what a timeout explains") {
  MadeUp run(FaultKind::kStall, timed_out(Cause::kLate, {2, 3}, "ranks 2, 3 did not arrive"));
  CHECK_FALSE(run.checked().inconclusive);
  run.seen.ranks[3].runnable = Milliseconds(250);
  CHECK(run.checked().inconclusive);
  run.seen.ranks[0].wrong_value = "element 0 is 1";
  CHECK_FALSE(run.checked().inconclusive);

  MadeUp prompt(FaultKind::kKill, lost({3}, "rank 3 left"));
  prompt.seen.longest_gap = Milliseconds(250);
  CHECK_FALSE(prompt.checked().inconclusive);
}

TEST_CASE("a report counts each violation once for a trial, and times the trials that pass") {
  FaultReport report;
  report.count(FaultKind::kKill, MadeUp(FaultKind::kKill, kDeath).checked());
  report.count(FaultKind::kKill, MadeUp(FaultKind::kKill, lost({3}, "rank 3 left")).checked());
  const std::string json = json_of(report);
  INFO(json);
  CHECK(test::contains(json, R"("wrong_value":0,"wrong_culprit":1,)"));
  CHECK(test::contains(json, R"("trials":2,"failed":1,"median_ms":2)"));
  CHECK(test::contains(json, R"("worst_ms":4)"));
}

}  // namespace
}  // namespace funcol::tools::faults
