#include <csignal>

#include "job.h"
#include "support/temporary_directory.h"

namespace funcol::test {
namespace {

TEST_CASE("lines written in pieces arrive whole, and none is lost") {
  const ProcessResult result = run_process(job(4, R"(
      for i in $(seq 300); do printf "$RANK"; printf " $i"; printf " $RANK\n"; done
      head -c 300000 /dev/zero | tr '\0' $RANK; echo)"));
  Strings expected;
  for (const char rank : {'0', '1', '2', '3'}) {
    expected.emplace_back(300000, rank);
    for (int line = 1; line <= 300; ++line) {
      expected.push_back(std::string{rank, ' '}.append(std::to_string(line)).append({' ', rank}));
    }
  }
  std::sort(expected.begin(), expected.end());
  CHECK(result.exit_status == 0);
  CHECK((sorted_lines(result.out) == expected));
}

TEST_CASE("one rank's bytes pass unchanged, each to its own stream") {
  const ProcessResult result = run_process(job(1, R"(printf 'a\0\377\r\nend'; echo oops >&2)"));
  CHECK(result.out == std::string("a\0\377\r\nend", 8));
  CHECK(result.err == "oops\n");
}

TEST_CASE("last lines with no end do not run together") {
  const ProcessResult result =
      run_process(in_shell(R"(exec "$@" 2>&1)", job(2, "printf out$RANK; printf err$RANK >&2")));
  CHECK(sorted_lines(result.out) == Strings{"err0", "err1", "out0", "out1"});
  CHECK(run_process(job(1, "printf dying >&2; exit 3")).err ==
        "dying\nfuncol: rank 0 exited with status 3\n");
}

TEST_CASE("labels name the rank of each line") {
  const ProcessResult result = run_process(job(2, R"(printf 'a\r\nb')", {"--label"}));
  CHECK(sorted_lines(result.out) == Strings{"[0] a\r", "[0] b", "[1] a\r", "[1] b"});
}

TEST_CASE("a progress line gets through while its rank is still running") {
  const Subprocess launcher(job(1, R"(printf '50%%\r'; exec sleep 600)"));
  CHECK(launcher.wait_for_output("50%\r"));
}

TEST_CASE("output with no line end shows while its rank is still running") {
  const auto [script, shown] = GENERATE(table<std::string, std::string>({
      {"printf 'Name? '; exec sleep 600", "[0] Name? "},
      {R"(printf '\r10%%' >&2; sleep 0.2; printf '\r20%%' >&2; exec sleep 600)", "10%\r[0] 20%"},
      {"while :; do printf .; sleep 0.02; done", "[0] ....."},
      {"head -c 8192 /dev/zero | tr '\\0' x; exec sleep 600", std::string(8192, 'x')},
  }));
  CHECK(Subprocess(job(1, script, {"--label"})).wait_for_output(shown));
}

// Runs two ranks, in which `await NAME` waits until the test has called `allow(NAME)`.
class SteppedJob {
 public:
  explicit SteppedJob(const std::string& script)
      : launcher(
            job(2, "await() { until [ -e $1 ]; do sleep 0.01; done; }; " + script, {"--label"}),
            {.directory = directory.path()}) {}
  void allow(const std::string& step) const { directory.write(step, ""); }

  TemporaryDirectory directory;
  Subprocess launcher;
};

TEST_CASE("another rank's line neither joins an unfinished line nor waits for it for ever") {
  const auto [start, rest, all] = GENERATE(table<std::string, std::string, std::string>({
      {"wait", "ed", "[0] wait\n[1] other\n[0] ed\n"},
      {"wait", "", "[0] wait\n[1] other\n"},
      {"wait\r", "ed", "[0] wait\r\n[1] other\n[0] ed\n"},
      {"wait\xe2\x96", "\x88", "[0] wait\n[1] other\n[0] \xe2\x96\x88\n"},
  }));
  SteppedJob ranks("if [ $RANK = 0 ]; then printf '" + start + "'; await rest; echo '" + rest +
                   "'; else await other; echo other; fi");
  REQUIRE(ranks.launcher.wait_for_output("wait"));
  ranks.allow("other");
  REQUIRE(ranks.launcher.wait_for_output("other\n"));
  ranks.allow("rest");
  CHECK(ranks.launcher.wait().out == all);
}

TEST_CASE("a line that a full buffer has cut stays whole, however late its end comes") {
  // Blocks as the C library, libstdc++ and Python write them.
  const int block_bytes = GENERATE(4096, 8191, 8170);
  SteppedJob ranks("width=" + std::to_string(block_bytes - 6) + R"(
      if [ $RANK = 1 ]; then await other; sleep 1; echo other; exit; fi
      printf "%${width}s\nstart" first >block; cat block; await rest; echo ' and end')");
  REQUIRE(ranks.launcher.wait_for_output("first\n"));
  ranks.allow("other");
  REQUIRE(ranks.launcher.wait_for_output("other\n"));
  ranks.allow("rest");
  CHECK(ranks.launcher.wait().out.ends_with("first\n[1] other\n[0] start and end\n"));
}

TEST_CASE("the unfinished lines of many ranks all show, each on a line of its own") {
  const Subprocess launcher(job(4, "printf ready$RANK; exec sleep 600"));
  const Strings all = {"ready0", "ready1", "ready2", "ready3"};
  CHECK(eventually([&] { return sorted_lines(launcher.out()) == all; }));
}

TEST_CASE("ranks can be given the launcher's own output") {
  const std::string script = "readlink /proc/$$/fd/1";
  CHECK(contains(run_process(job(1, script)).out, "pipe:"));
  CHECK(run_process(job(1, script, {"--inherit-output"})).out ==
        run_process({"sh", "-c", script}).out);
}

TEST_CASE("a job finishes when its output is closed or its reader leaves") {
  const std::string wrapper = GENERATE(R"("$@" <&- >&-; echo "status $?" >&2)",
                                       R"({ "$@"; echo "status $?" >&2; } | head -n 1)");
  const ProcessResult result =
      run_process(in_shell(wrapper, job(2, "seq 100000 && echo done >&2")));
  CHECK(result.err == "done\ndone\nstatus 0\n");
}

TEST_CASE("output that cannot be stored is an error") {
  const ProcessResult result = run_process(in_shell(R"(exec "$@" >/dev/full)", job(1, "echo a")));
  CHECK(result.exit_status == 1);
  CHECK(contains(result.err, "No space left on device"));
}

TEST_CASE("a launcher whose reader is stuck can still be stopped") {
  const TemporaryDirectory directory;
  Subprocess launcher(in_shell(R"(mkfifo stuck; exec "$@" 1<>stuck)",
                               job(1, "head -c 80000 /dev/zero; echo; touch full; exec yes")),
                      {.directory = directory.path()});
  REQUIRE(eventually([&] { return access(directory.file("full").c_str(), F_OK) == 0; }));
  launcher.send_signal(SIGTERM);
  CHECK(launcher.wait().exit_status == 128 + SIGTERM);
}

}  // namespace
}  // namespace funcol::test
