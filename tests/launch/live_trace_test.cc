// `funcol trace` on jobs that are running.
#include <unistd.h>

#include <csignal>

#include "stuck_job.h"

namespace funcol::test {
namespace {

using enum StuckJob::Start;

Strings with_pid(pid_t pid) { return {"--pid", std::to_string(pid)}; }

TEST_CASE("a stuck job is examined through its launcher, one of its ranks, or its world") {
  const StuckJob stuck(kByFuncolRun, {"absent"}, GENERATE("", "off"));
  stuck.wait_until_ready();
  const tools::Field verdict = stuck.verdict(with_pid(stuck.launcher().pid()), "absent", {2});
  CHECK(verdict["flaws"].size() == 0);
  CHECK(stuck.verdict(with_pid(stuck.pid_of(1)), "absent", {2})["missing_ranks"].size() == 0);
  stuck.verdict({"--live", "--world", verdict["world"].string()}, "absent", {2});
  CHECK(!stuck.left_files());
  CHECK(stuck.launcher().err().empty());
}

TEST_CASE("a running job's cycle is found under any launcher, and its records can be kept") {
  const StuckJob stuck(kDirectly, {"cycle", "fork"});
  stuck.wait_until_ready();
  const std::string kept = stuck.temporary().file("kept");
  stuck.verdict({"--pid", std::to_string(stuck.pid_of(0)), "--save", kept}, "cycle", {0, 1, 2});
  stuck.verdict({kept}, "cycle", {0, 1, 2});
}

TEST_CASE("a rank that is stopped is named, and answers once it runs again") {
  const StuckJob stuck(kDirectly, {"absent"});
  stuck.wait_until_ready();
  stuck.process(2).send_signal(SIGSTOP);
  const std::string status = detail::text("/proc/", stuck.pid_of(2), "/status");
  REQUIRE(eventually([&] { return contains(read_file(status), "State:\tT"); }));
  const tools::Field flaws = stuck.verdict(with_pid(stuck.pid_of(0)), "no_record", {2})["flaws"];
  REQUIRE(flaws.size() == 1);
  CHECK(flaws.at(0)["file"].string() == detail::text("process ", stuck.pid_of(2)));
  CHECK(contains(flaws.at(0)["message"].string(), "rank 2 did not answer: it is stopped"));
  stuck.process(2).send_signal(SIGCONT);
  stuck.verdict(with_pid(stuck.pid_of(0)), "absent", {2});
}

TEST_CASE("a rank that has no process on this host is named as not asked") {
  const StuckJob stuck(kDirectly, {"crash"});
  REQUIRE(stuck.process(0).wait().exit_status == 7);
  stuck.pid_of(2);
  const tools::Field flaws = stuck.verdict(with_pid(stuck.pid_of(1)), "absent", {2})["flaws"];
  REQUIRE(flaws.size() == 1);
  CHECK(contains(flaws.at(0)["message"].string(), "no process here is rank 0"));
}

TEST_CASE("a busy job answers, and runs on") {
  const StuckJob busy(kByFuncolRun, {"busy"});
  busy.wait_until_ready();
  for (int time = 0; time < 3; ++time) {
    CHECK(busy.verdict(with_pid(busy.launcher().pid()), "none", {})["missing_ranks"].size() == 0);
  }
  CHECK(busy.launcher().err().empty());
}

TEST_CASE("a request that names no running job is refused") {
  const auto [arguments, cause] = GENERATE(table<Strings, std::string>({
      {with_pid(getpid()), "nor a descendant is a rank"},
      {{"--pid", "2147483647"}, "there is no process 2147483647"},
      {{"--pid", "0"}, "--pid"},
      {{"--pid", "2147483647", "folder"}, "excludes"},
      {{"--save", "folder"}, "--save needs --live or --pid"},
  }));
  Strings command = {FUNCOL_COMMAND, "trace"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  const ProcessResult result = run_process(command);
  INFO(result);
  CHECK(result.exit_status == 2);
  CHECK(contains(result.err, cause));
}

}  // namespace
}  // namespace funcol::test
