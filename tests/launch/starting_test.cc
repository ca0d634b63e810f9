
#include <csignal>
#include <deque>
#include <filesystem>

#include "base/status.h"
#include "funcol/process_group/store.h"
#include "job.h"
#include "launch/launcher.h"
#include "support/temporary_directory.h"

namespace funcol::test {
namespace {

TEST_CASE("each rank is told its rank, and nothing of an outer job") {
  const ProcessResult result = run_process(
      job(2, R"([ "$FUNCOL_LAUNCHER_STORE" = "127.0.0.1:$MASTER_PORT" ] &&
                echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $MASTER_ADDR $KEPT \
                     ${TORCHELASTIC_RUN_ID-dropped} $TORCHELASTIC_USE_AGENT_STORE)"),
      {.environment = {{"RANK", "9"}, {"KEPT", "kept"}, {"TORCHELASTIC_RUN_ID", "outer"}}});
  INFO(result);
  CHECK(result.exit_status == 0);
  CHECK(sorted_lines(result.out) ==
        Strings{"0 2 0 2 127.0.0.1 kept dropped True", "1 2 1 2 127.0.0.1 kept dropped True"});
  CHECK(result.err.empty());
}

TEST_CASE("arguments reach the program unchanged") {
  const ProcessResult result =
      run_process({FUNCOL_COMMAND, "run", "-n", "1", "--", "printf", "<%s>", "[a,b]", "", "--",
                   "--help", "-n", "$HOME; x", "{}", "%%", "++", "run"});
  CHECK(result.out == "<[a,b]><><--><--help><-n><$HOME; x><{}><%%><++><run>");
}

TEST_CASE("standard input goes to rank 0 alone") {
  const ProcessResult result =
      run_process(job(3, R"x([ $RANK = 0 ] && sleep 0.2; echo "$RANK:$(cat)")x"), {.input = "hi"});
  CHECK(sorted_lines(result.out) == Strings{"0:hi", "1:", "2:"});
}

TEST_CASE("ranks get the signal state, limits and descriptors that a direct start gives") {
  const std::string script =
      "ulimit -n; ls /proc/$$/fd; exec grep -E 'SigBlk|SigIgn' /proc/$$/status";
  const std::string wrapper = R"(trap '' HUP; ulimit -S -n 200; exec "$@")";
  const ProcessResult direct = run_process(in_shell(wrapper, {"sh", "-c", script}));
  CHECK(contains(direct.out, "200\n"));
  CHECK(run_process(in_shell(wrapper, job(1, script))).out == direct.out);
}

TEST_CASE("a job may need more descriptors than the soft limit allows") {
  const ProcessResult result =
      run_process(in_shell(R"(ulimit -S -n 32; exec "$@")", job(40, "echo $RANK")));
  INFO(result);
  CHECK(sorted_lines(result.out).size() == 40);
}

TEST_CASE("the store is served at MASTER_PORT while the ranks run") {
  const Subprocess launcher(job(1, "echo $MASTER_PORT; exec sleep 600"));
  REQUIRE(launcher.wait_for_output("\n"));
  const auto store =
      connect_tcp_store("127.0.0.1", std::stoi(launcher.out()), {.timeout = absl::Seconds(60)});
  REQUIRE_OK(store.status());
  CHECK((*store)->add("n", 4).value_or(0) == 4);
}

TEST_CASE("jobs that start at once with no port given each keep to their own ranks") {
  std::deque<Subprocess> jobs;
  for (int number = 1; number <= 8; ++number) {
    jobs.emplace_back(
        Strings{FUNCOL_COMMAND, "run", "-n", "2", "--", JOB_MEMBER, std::to_string(number)});
  }
  for (int number = 1; number <= 8; ++number) {
    const ProcessResult result = jobs[number - 1].wait();
    INFO(result);
    CHECK(result.exit_status == 0);
    const std::string members = detail::text(number, "00;", number, "01;");
    CHECK(sorted_lines(result.out) == Strings{members, members});
  }
}

TEST_CASE("a busy port fails with its number, and starts no rank") {
  absl::StatusOr<TcpStoreServer> holder = TcpStoreServer::listen();
  REQUIRE_OK(holder.status());
  const std::string port = std::to_string(holder->port());
  const ProcessResult result = run_process(job(2, "echo started", {"--port", port}));
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(contains(result.err, "127.0.0.1:" + port + ": Address already in use"));
  CHECK(result.out.empty());
}

TEST_CASE("a program that cannot be run is one clear error") {
  const TemporaryDirectory directory;
  const std::string missing = directory.file("missing");
  const ProcessResult absent = run_process({FUNCOL_COMMAND, "run", "-n", "3", "--", missing});
  CHECK(absent.exit_status == 2);
  CHECK(absent.err == "funcol: cannot run \"" + missing + "\": No such file or directory\n");

  const ProcessResult plain =
      run_process({FUNCOL_COMMAND, "run", "-n", "3", directory.write("plain", "")});
  CHECK(plain.exit_status == 2);
  CHECK(contains(plain.err, "Permission denied"));
}

TEST_CASE("a message that its sender follows with a hang-up is not lost") {
  // LD_PRELOAD cannot take a path with spaces, so the job runs in the library's folder.
  const std::filesystem::path library = SLOW_RECEIVE;
  const ProcessOptions racing = {.environment = {{"LD_PRELOAD", "./" + library.filename().string()},
                                                 {"ASAN_OPTIONS", "verify_asan_link_order=0"}},
                                 .directory = library.parent_path()};
  SECTION("rank 0's last message of start-up") {
    const ProcessResult result =
        run_process({FUNCOL_COMMAND, "run", "-n", "3", "--", JOB_MEMBER, "1"}, racing);
    INFO(result);
    CHECK(result.err.empty());
    CHECK(sorted_lines(result.out) == Strings(3, "100;101;102;"));
  }
  SECTION("the report that a program cannot be run") {
    const ProcessResult result =
        run_process({FUNCOL_COMMAND, "run", "-n", "1", "--", "./missing"}, racing);
    CHECK(result.err == "funcol: cannot run \"./missing\": No such file or directory\n");
  }
}

TEST_CASE("bad usage of run exits 2 and names the cause") {
  const std::vector<std::pair<Strings, std::string>> cases = {
      {{FUNCOL_COMMAND, "run", "-n", "2"}, "PROGRAM"},
      {{FUNCOL_COMMAND, "run", "--", "true"}, "--ranks"},
      {job(0, "true"), "from 1 to 1024, not 0"},
      {job(1025, "true"), "not 1025"},
      {job(1, "true", {"--port", "70000"}), "port 70000"},
      {job(1, "true", {"--grace", "soon"}), "\"soon\""},
      {job(1, "true", {"--label", "--inherit-output"}), "excludes"},
  };
  for (const auto& [command, cause] : cases) {
    const ProcessResult result = run_process(command);
    INFO(result);
    CHECK(result.exit_status == 2);
    CHECK(contains(result.err, cause));
  }
}

std::ptrdiff_t open_descriptor_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST_CASE("launch can be repeated, and leaves the caller's signals and children alone") {
  Subprocess bystander({"sh", "-c", "exec sleep 600"});
  const auto own_handler = +[](int /*signal*/) {};
  const auto previous = std::signal(SIGTERM, own_handler);
  const auto previous_pipe = std::signal(SIGPIPE, SIG_DFL);
  const std::ptrdiff_t descriptors = open_descriptor_count();
  for (const int status : {0, 3, 0}) {
    const absl::StatusOr<tools::LaunchResult> result = tools::launch(
        {.ranks = 2, .command = {"sh", "-c", "exit $((RANK * $0))", std::to_string(status)}});
    REQUIRE_OK(result.status());
    CHECK(result->ok == (status == 0));
    CHECK(result->failures.size() == (status == 0 ? 0U : 1U));
    for (const tools::RankExit& failure : result->failures) {
      CHECK(failure.rank == 1);
      CHECK(failure.exit_status == status);
    }
  }
  CHECK(open_descriptor_count() == descriptors);
  CHECK(std::signal(SIGTERM, previous) == own_handler);
  CHECK(std::signal(SIGPIPE, previous_pipe) == SIG_DFL);
  bystander.send_signal(SIGUSR2);
  CHECK(bystander.wait().signal == SIGUSR2);
}

}  // namespace
}  // namespace funcol::test
