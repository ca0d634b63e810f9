#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "job.h"
#include "support/temporary_directory.h"

namespace funcol::test {
namespace {

bool is_running(const std::string& pid) {
  std::string stat;
  std::getline(std::ifstream("/proc/" + pid + "/stat"), stat);
  return !stat.empty() && !contains(stat, ") Z ");
}

// A working directory in which a job's scripts list process ids in the file "pids".
class Workplace {
 public:
  Workplace() { directory_.write("pids", ""); }

  ProcessOptions options() const { return {.directory = directory_.path()}; }
  Strings pids() const { return sorted_lines(read_file(directory_.file("pids"))); }
  bool wait_for_pids(size_t count) const {
    return eventually([&] { return pids().size() == count; });
  }
  Strings survivors() const {
    Strings running = pids();
    std::erase_if(running, [](const std::string& pid) { return !is_running(pid); });
    return running;
  }

 private:
  TemporaryDirectory directory_;
};

// Each rank lists three processes: itself, a child, and a daemon that has left its session.
const std::string kStartFamily = R"(
    sleep 600 & echo $! >>pids
    (setsid sh -c 'trap "" TERM; echo $$ >>pids; exec sleep 600' &)
    echo $$ >>pids
    until [ $(wc -l <pids) = $((3 * WORLD_SIZE)) ]; do sleep 0.02; done
)";

TEST_CASE("a rank that fails behind a script is named, and no descendant is left") {
  const Workplace place;
  const ProcessResult result =
      run_process(job(3, kStartFamily + R"(sh -c '[ $RANK = 1 ] && exit 7; sleep 600'; exit $?)"),
                  place.options());
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(contains(result.err, "funcol: rank 1 exited with status 7\n"));
  CHECK(place.pids().size() == 9);
  CHECK(place.survivors().empty());
}

TEST_CASE("a job that succeeds leaves no descendant either") {
  const Workplace place;
  const ProcessResult result = run_process(job(2, kStartFamily), place.options());
  INFO(result);
  CHECK(result.exit_status == 0);
  CHECK(place.pids().size() == 6);
  CHECK(place.survivors().empty());
}

TEST_CASE("killing the launcher, or its whole process group, ends the job") {
  const bool whole_group = GENERATE(false, true);
  const Workplace place;
  Subprocess launcher(job(2, kStartFamily + "echo ready; wait"), place.options());
  REQUIRE(launcher.wait_for_output("ready\nready\n"));
  CHECK(place.survivors().size() == 6);
  kill(whole_group ? -launcher.pid() : launcher.pid(), SIGKILL);
  CHECK(eventually([&] { return place.survivors().empty(); }));
}

TEST_CASE("if the supervisor is killed, the ranks end and the launcher says so") {
  const Workplace place;
  const ProcessResult result = run_process(
      job(1, "echo $$ >>pids; sleep 0.2; kill -KILL $PPID; exec sleep 600"), place.options());
  CHECK(result.exit_status == 1);
  CHECK(contains(result.err, "supervisor died"));
  CHECK(eventually([&] { return place.survivors().empty(); }));
}

TEST_CASE("if the supervisor is killed, the ranks' descendants end, and no other process does") {
  const Workplace place;
  // The launcher inherits the reader of its standard error as a child.
  Strings command = job(1, R"x(
      (setsid sleep 600 & echo $! >>pids); sleep 600 & echo $! >>pids; kill -KILL $PPID; wait)x");
  command.insert(command.begin(), {"bash", "-c", R"(exec "$@" 2> >(cat >>said))", "bash"});
  const ProcessOptions options = place.options();
  // The reader may run only after the launcher has ended. So its file must exist already, and the
  // Subprocess, whose destructor kills the whole process group, must outlive the checks.
  std::ofstream(options.directory + "/said").flush();
  Subprocess launcher(command, options);
  CHECK(launcher.wait().exit_status == 1);
  CHECK(eventually([&] { return place.survivors().empty(); }));
  CHECK(eventually([&] { return contains(read_file(options.directory + "/said"), "died"); }));
}

TEST_CASE("a killed supervisor's orphan is ended even if it shows no environment at first") {
  const Workplace place;
  // A process shows no environment while it is in exec. `env -i` draws that moment out.
  Subprocess launcher(job(1, R"x(
      env -i sh -c "echo \$\$ >>pids; kill -KILL $PPID; /bin/sleep 0.1
                    FUNCOL_NODE_ID=$FUNCOL_NODE_ID exec /bin/sleep 600" & wait)x"),
                      place.options());
  CHECK(launcher.wait().exit_status == 1);
  CHECK(place.pids().size() == 1);
  CHECK(eventually([&] { return place.survivors().empty(); }));
}

TEST_CASE("a killed supervisor's orphans do not include what an earlier child has started") {
  const Workplace place;
  // As with `funcol run --node-rank 1 ... & exec funcol run --node-rank 0 ...`, the launcher
  // inherits a child that goes on to start a process with the job's id.
  const std::string other_node = R"x(
      (until [ -s id ]; do sleep 0.01; done
       FUNCOL_JOB_ID=$(cat id) sh -c 'echo $$ >>pids; exec sleep 600'; true) &
      exec "$@")x";
  const Strings command = job(1, R"x(
      echo $FUNCOL_JOB_ID >id; until [ -s pids ]; do sleep 0.01; done; kill -KILL $PPID)x");
  Subprocess launcher(in_shell(other_node, command), place.options());
  CHECK(launcher.wait().exit_status == 1);
  CHECK(place.survivors().size() == 1);
}

TEST_CASE("the first rank to fail is named first, and the rest may report before they are ended") {
  const Workplace place;
  const ProcessResult result = run_process(job(2, R"x(
      if [ $RANK = 1 ]; then echo $$ >>pids; kill -KILL $$; fi
      until [ -s pids ] && [ ! -e /proc/$(cat pids) ]; do sleep 0.02; done
      echo "my peer died" >&2; exit 1)x"),
                                           place.options());
  CHECK(result.exit_status == 1);
  CHECK(result.err ==
        "my peer died\n"
        "funcol: rank 1 was killed by signal 9 (Killed); then rank 0 exited with status 1\n");
}

TEST_CASE("stopped ranks get SIGTERM, and deaf ones SIGKILL") {
  const Workplace place;
  const ProcessResult result = run_process(job(3, R"x(
      case $RANK in
        0) trap 'echo terminated; exit 1' TERM; echo $$ >>pids; kill -STOP $$;;
        1) trap '' TERM; echo $$ >>pids; exec sleep 600;;
        2) until [ $(wc -l <pids) = 2 ]; do sleep 0.02; done; exit 5;;
      esac)x"),
                                           place.options());
  CHECK(result.out == "terminated\n");
  CHECK(result.err == "funcol: rank 2 exited with status 5\n");
  CHECK(place.survivors().empty());
}

TEST_CASE("a rank that ends early and well does not end the others") {
  CHECK(run_process(job(2, "[ $RANK = 0 ] || { sleep 3; echo finished; }")).out == "finished\n");
}

TEST_CASE("a stop signal reaches the program behind a script, which has time to act on it") {
  const int signal = GENERATE(SIGTERM, SIGHUP);
  const Workplace place;
  Subprocess launcher(job(2, R"(sh -c 'trap "sleep 1; echo saved; exit" TERM HUP
                                       sleep 600 & echo $$ >>pids; wait'; exit 9)"),
                      place.options());
  REQUIRE(place.wait_for_pids(2));
  launcher.send_signal(signal);
  const ProcessResult result = launcher.wait();
  CHECK(result.out == "saved\nsaved\n");
  CHECK(result.exit_status == 128 + signal);
  CHECK(contains(result.err, "funcol: stopped by signal " + std::to_string(signal)));
}

TEST_CASE("SIGUSR1 is passed on without ending the job, and ranks that stop well exit 0") {
  const Workplace place;
  Subprocess launcher(job(2, R"(trap 'echo poked' USR1; trap 'exit 0' TERM
                                sleep 600 & echo $$ >>pids; while :; do wait; done)"),
                      place.options());
  REQUIRE(place.wait_for_pids(2));
  launcher.send_signal(SIGUSR1);
  CHECK(launcher.wait_for_output("poked\npoked\n"));
  launcher.send_signal(SIGTERM);
  CHECK(launcher.wait().exit_status == 0);
}

TEST_CASE("ranks that ignore a stop signal are killed when the grace runs out") {
  const Workplace place;
  Subprocess launcher(job(2, "trap '' TERM; echo $$ >>pids; exec sleep 600", {"--grace", "100ms"}),
                      place.options());
  REQUIRE(place.wait_for_pids(2));
  launcher.send_signal(SIGTERM);
  CHECK(launcher.wait().exit_status == 128 + SIGTERM);
  CHECK(place.survivors().empty());
}

TEST_CASE("a stop signal that comes again as the job ends does not cut off the report") {
  const int signal = GENERATE(SIGTERM, SIGHUP, SIGINT);
  Subprocess launcher(job(1, "echo ready; exec sleep 600"));
  REQUIRE(launcher.wait_for_output("ready"));
  const absl::Time deadline = absl::Now() + absl::Seconds(10);
  while (is_running(std::to_string(launcher.pid())) && absl::Now() < deadline) {
    launcher.send_signal(signal);
    absl::SleepFor(absl::Microseconds(100));
  }
  const ProcessResult result = launcher.wait();
  INFO(result);
  CHECK(result.signal == (signal == SIGINT ? SIGINT : 0));
  CHECK(contains(result.err, "funcol: stopped by signal " + std::to_string(signal)));
}

TEST_CASE("a second SIGINT does not wait out the grace") {
  Subprocess launcher(job(1,
                          "trap 'echo heard' INT; sleep 600 & echo ready; while :; do wait; done",
                          {"--grace", "1h"}));
  REQUIRE(launcher.wait_for_output("ready"));
  launcher.send_signal(SIGINT);
  REQUIRE(launcher.wait_for_output("heard"));
  launcher.send_signal(SIGINT);
  CHECK(launcher.wait().signal == SIGINT);
}

TEST_CASE("on a terminal, rank 0 reads the keyboard and Ctrl-C arrives once") {
  const detail::FileDescriptor keyboard(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  REQUIRE(keyboard.valid());
  REQUIRE(unlockpt(keyboard.get()) == 0);
  // The first terminal that a session's leader opens becomes the session's.
  Strings command = in_shell(R"(exec "$@" <"$TERMINAL")", job(1, R"(
      trap 'echo interrupted' INT; read line; echo "read $line"; read line; sleep 0.5)"));
  command.insert(command.begin(), {"setsid", "--wait"});
  Subprocess launcher(command, {.environment = {{"TERMINAL", ptsname(keyboard.get())}}});
  REQUIRE(write(keyboard.get(), "hi\n", 3) == 3);
  REQUIRE(launcher.wait_for_output("read hi"));
  REQUIRE(write(keyboard.get(), "\x03\n", 2) == 2);
  REQUIRE(launcher.wait_for_output("interrupted"));
  CHECK(launcher.wait().out == "read hi\ninterrupted\n");
}

}  // namespace
}  // namespace funcol::test
