// From the library's recorder to the verdict.
#include <algorithm>

#include "support/temporary_directory.h"
#include "trace_run.h"

namespace funcol::test {
namespace {

tools::Field verdict_on_job(const std::string& fault, const std::string& finding,
                            const std::vector<int>& culprits) {
  const TemporaryDirectory folder;
  const ProcessResult job = run_process({FUNCOL_COMMAND, "run", "-n", "4", "--", TRACED_JOB, fault},
                                        {.environment = {{"FUNCOL_TRACE_DIR", folder.path()}}});
  INFO(job);
  REQUIRE(job.exit_status == (finding == "none" ? 0 : 1));
  tools::Field verdict = verdict_on(folder.path(), finding, culprits);
  CHECK(verdict["flaws"].size() == 0);
  return verdict;
}

TEST_CASE("a real healthy job has no divergence") {
  const tools::Field verdict = verdict_on_job("healthy", "none", {});
  CHECK(verdict["missing_ranks"].size() == 0);
  // Two calls on each of two groups in 30 steps.
  CHECK(verdict["collectives_compared"].integer() >= 120);
}

TEST_CASE("a real mismatch is given with both calls and their source") {
  const tools::Field parties = verdict_on_job("mismatch", "mismatch", {2, 3})["parties"];
  REQUIRE(parties.size() == 2);
  CHECK(contains(parties.at(0)["call"]["arguments"].string(), "float32[100]"));
  const tools::Field odd = parties.at(1)["call"];
  CHECK(contains(odd["arguments"].string(), "float32[200]"));
  CHECK(odd["group"].string() == "tp");
  CHECK(odd["file"].string().ends_with("traced_job.cc"));
}

TEST_CASE("a real killed rank is blamed, and not those that waited for it") {
  CHECK(verdict_on_job("killed", "no_record", {3})["missing_ranks"].integers() == std::vector{3});
}

TEST_CASE("a real stalled rank is blamed, and not those that waited for it") {
  const tools::Field party = verdict_on_job("stalled", "absent", {3})["parties"].at(0);
  CHECK(party["ranks"].integers() == std::vector{3});
}

TEST_CASE("a real stalled rank is not excused by a call that it has only posted") {
  verdict_on_job("posted", "absent", {3});
}

TEST_CASE("a real slow rank is habitually late") {
  const tools::Field late = verdict_on_job("late", "none", {})["late"];
  CHECK(late["rank"].integer() == 3);
  CHECK(late["median_ns"].integer<int64_t>() > 10'000'000);
}

TEST_CASE("real slow ranks cause most of the waiting") {
  const auto [fault, slow] = GENERATE(table<std::string, std::vector<int>>(
      {{"two-late", {3, 2}}, {"pauses", {3}}, {"pipeline", {1}}}));
  CAPTURE(fault);
  const tools::Field verdict = verdict_on_job(fault, "none", {});
  for (size_t place = 0; place < slow.size(); ++place) {
    CHECK(verdict["waiting"].at(place)["rank"].integer() == slow[place]);
    CHECK(std::ranges::count(verdict["slow_ranks"].integers(), slow[place]) == 1);
  }
}

TEST_CASE("a real cycle on a 2x2 mesh goes through both dims") {
  const std::vector<std::string> groups =
      verdict_on_job("cycle", "cycle", {0, 1, 2, 3})["parties"].list(
          [](const tools::Field& party) { return party["call"]["group"].string(); });
  CHECK(std::ranges::count(groups, "dp") == 2);
  CHECK(std::ranges::count(groups, "tp") == 2);
}

}  // namespace
}  // namespace funcol::test
