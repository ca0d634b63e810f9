// The flight records of jobs that are stopped from outside.
#include <csignal>

#include "stuck_job.h"

namespace funcol::test {
namespace {

using enum StuckJob::Start;

// The arguments of the `funcol trace` that the launcher has suggested.
Strings suggested_arguments(const ProcessResult& launcher) {
  constexpr std::string_view kMark = "run: funcol trace ";
  const size_t start = launcher.err.find(kMark);
  INFO(launcher);
  REQUIRE(start != std::string::npos);
  return absl::StrSplit(launcher.err.substr(start + kMark.size()), absl::ByAnyChar(" \n"),
                        absl::SkipEmpty());
}

void check_shows_only_the_stop(const tools::Field& verdict) {
  CHECK(verdict["missing_ranks"].size() == 0);
  CHECK(!verdict.find("reason"));
}

TEST_CASE("funcol run has its ranks save their records before it passes a stop signal on") {
  const auto [signal, extra] = GENERATE(table<int, std::string>(
      {{SIGINT, ""}, {SIGHUP, ""}, {SIGTERM, ""}, {SIGTERM, "early_handler"}}));
  const StuckJob stuck(kByFuncolRun, {"absent", extra});
  stuck.wait_until_ready();
  stuck.launcher().send_signal(signal);
  check_shows_only_the_stop(
      stuck.verdict(suggested_arguments(stuck.launcher().wait()), "absent", {2}));
}

TEST_CASE("ranks that funcol run ends after another's failure leave records") {
  const StuckJob stuck(kByFuncolRun, {"crash"});
  const ProcessResult result = stuck.launcher().wait();
  CHECK(contains(result.err, "rank 0 exited with status 7"));
  const tools::Field verdict = stuck.verdict(suggested_arguments(result), "absent", {2});
  CHECK(verdict["missing_ranks"].integers() == std::vector{0});
}

TEST_CASE("ranks that get a stop signal themselves save their records, and die of it") {
  const auto [signal, mode, finding, culprits] =
      GENERATE(table<int, std::string, std::string, std::vector<int>>({
          {SIGTERM, "absent", "absent", {2}},
          {SIGINT, "cycle", "cycle", {0, 1, 2}},
          {SIGTERM, "busy", "none", {}},
      }));
  const StuckJob stuck(kDirectly, {mode, "fork"});
  stuck.wait_until_ready();
  CHECK(!stuck.left_files());
  for (int time = 0; time < 2; ++time) {
    for (int rank = 0; rank < StuckJob::kRanks; ++rank) stuck.process(rank).send_signal(signal);
  }
  for (int rank = 0; rank < StuckJob::kRanks; ++rank) {
    CHECK(stuck.process(rank).wait().signal == signal);
  }
  check_shows_only_the_stop(stuck.verdict({}, finding, culprits));
}

TEST_CASE("the rank that is stopped first is not blamed in place of the cause") {
  const bool cycle = GENERATE(false, true);
  const StuckJob stuck(kDirectly, {cycle ? "cycle" : "absent"});
  stuck.wait_until_ready();
  stuck.process(1).send_signal(SIGTERM);
  CHECK(stuck.process(1).wait().signal == SIGTERM);
  CHECK(contains(stuck.process(0).wait().err, "rank 1 died"));
  stuck.process(2).send_signal(SIGTERM);
  stuck.process(2).wait();
  stuck.verdict({}, cycle ? "cycle" : "absent", cycle ? std::vector{0, 1, 2} : std::vector{2});
}

TEST_CASE("a program's own handler decides what SIGTERM does") {
  const StuckJob stuck(kDirectly, {"absent", GENERATE("early_handler", "chained_handler")});
  stuck.wait_until_ready();
  stuck.process(2).send_signal(SIGTERM);
  REQUIRE(stuck.process(2).wait_for_output("handled"));
  stuck.verdict({"--pid", std::to_string(stuck.pid_of(2))}, "absent", {2});
  CHECK(!stuck.left_files());
}

TEST_CASE("with records off, no signal is caught and a stopped job leaves nothing") {
  const StuckJob stuck(kByFuncolRun, {"busy"}, "off");
  stuck.wait_until_ready();
  const std::string status = read_file(detail::text("/proc/", stuck.pid_of(0), "/status"));
  const uint64_t caught = std::stoull(status.substr(status.find("SigCgt:") + 7), nullptr, 16);
  CHECK((caught & uint64_t{1} << (SIGTERM - 1)) == 0);
  stuck.launcher().send_signal(SIGTERM);
  CHECK(!contains(stuck.launcher().wait().err, "funcol trace"));
  CHECK(!stuck.left_files());
}

}  // namespace
}  // namespace funcol::test
