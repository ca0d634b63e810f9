#include "faults/generator.h"

#include <set>

#include "support/catch.h"

namespace funcol::tools::faults {
namespace {

TrialOptions options_for(int ranks) {
  return {.kinds = {FaultKind::kKill, FaultKind::kStall, FaultKind::kMismatch},
          .ranks = ranks,
          .seed = 1};
}

void check_rounds(const Trial& trial) {
  const std::vector<Step>& steps = trial.plan.program().steps;
  for (int first = 0; first < std::ssize(steps); first += 1 + steps[first].parts[0].lag) {
    const int last = first + steps[first].parts[0].lag;
    REQUIRE(last < std::ssize(steps));
    CHECK((trial.fault.step <= first || trial.fault.step > last));
    for (int index = first; index <= last; ++index) {
      for (const Input& input : steps[index].parts[0].inputs)
        CHECK((!input.link || input.link->step >= first));
    }
  }
  CHECK(steps.back().on_world);
  CHECK(trial.fault.step + 1 < std::ssize(steps));
}

TEST_CASE("a trial's steps come in whole rounds, and its odd step is a valid call") {
  const auto [ranks, count] =
      GENERATE(std::pair(2, 30), std::pair(6, 30), std::pair(kMaxTrialRanks, 3));
  for (int index = 0; index < count; ++index) {
    CAPTURE(ranks, index);
    const Trial trial = generate_trial(options_for(ranks), index);
    check_rounds(trial);
    if (trial.fault.kind != FaultKind::kMismatch) continue;
    CHECK(Plan::of({trial.plan.program().mesh, {trial.fault.odd_step}}).ok());
  }
}

TEST_CASE("a call on the wrong group meets only calls that all other ranks describe alike") {
  int seen = 0;
  for (int index = 2; seen < 4; index += 3) {
    const Trial trial = generate_trial(options_for(4), index);
    if (trial.fault.difference != Difference::kMeshDim) continue;
    ++seen;
    for (int step = trial.fault.step; step < trial.plan.step_count(); ++step) {
      CHECK_FALSE(trial.plan.program().steps[step].buffers);
      for (int rank = 1; rank < trial.ranks(); ++rank) {
        CHECK(trial.plan.role(step, rank).inputs == trial.plan.role(step, 0).inputs);
      }
    }
  }
}

TEST_CASE("cuts part a host from all or from one, and come after init") {
  TrialOptions options = {.kinds = {FaultKind::kCut}, .ranks = 4, .seed = 1};
  options.hosts = GENERATE(std::vector{0, 0, 1, 1}, std::vector{0, 1, 1, 2});
  std::set<int> paths_cut;
  for (int index = 0; index < 20; ++index) {
    const Trial trial = generate_trial(options, index);
    CHECK(trial.fault.moment != Moment::kInit);
    paths_cut.insert(trial.cuts(0, 1) +
                     (trial.host_count() > 2 ? trial.cuts(0, 2) + trial.cuts(1, 2) : 0));
  }
  CHECK(paths_cut == (options.hosts.back() == 1 ? std::set{1} : std::set{1, 2}));
}

TEST_CASE("hosts do not change the trials of a seed") {
  TrialOptions options = options_for(4);
  options.hosts = {0, 1, 1, 2};
  for (int index = 0; index < 12; ++index) {
    const Trial alone = generate_trial(options_for(4), index);
    const Trial across = generate_trial(options, index);
    CHECK(across.fault.delay == alone.fault.delay);
    const int last = alone.plan.step_count() - 1;
    REQUIRE(across.plan.step_count() == last + 1);
    CHECK(across.plan.program().steps[last].parts[0].inputs[0].seed ==
          alone.plan.program().steps[last].parts[0].inputs[0].seed);
  }
}

TEST_CASE("trials cover every collective, moment and difference, and chained calls") {
  std::set<Collective> calls;
  std::set<Moment> moments;
  std::set<Difference> differences;
  bool chained = false;
  for (int index = 0; index < 120; ++index) {
    const Trial trial = generate_trial(options_for(4), index);
    moments.insert(trial.fault.moment);
    differences.insert(trial.fault.difference);
    for (const Step& step : trial.plan.program().steps) {
      calls.insert(step.call);
      for (const Input& input : step.parts[0].inputs) chained |= input.link.has_value();
    }
  }
  CHECK(std::ssize(calls) == kCollectiveCount);
  CHECK(moments.size() == 5);
  CHECK(differences.size() == 8);
  CHECK(chained);
}

}  // namespace
}  // namespace funcol::tools::faults
