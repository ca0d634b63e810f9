// funcol run --max-restarts, with ranks that call rejoin.
#include <absl/strings/str_replace.h>

#include <array>
#include <csignal>
#include <sstream>

#include "base/status.h"
#include "job.h"
#include "support/temporary_directory.h"

// For the random seed, which Catch2 3 declares apart.
#if __has_include(<catch2/internal/catch_context.hpp>)
#include <catch2/interfaces/catch_interfaces_config.hpp>
#include <catch2/internal/catch_context.hpp>
#endif

namespace funcol::test {
namespace {

using detail::text;

// In `script`, REJOIN runs rejoining_rank, and FIRST is true until the rank has been restarted.
Strings restarting_job(int ranks, int restarts, const std::string& script, Strings flags = {}) {
  flags.insert(flags.end(), {"--max-restarts", text(restarts)});
  return job(ranks,
             absl::StrReplaceAll(script, {{"REJOIN", text("exec '", REJOINING_RANK, "'")},
                                          {"FIRST", "[ $FUNCOL_RESTART_COUNT = 0 ]"}}),
             flags);
}

Strings two_node_flags(int node, const std::string& port) {
  return {"--nnodes", "2", "--node-rank", text(node), "--master", "127.0.0.1:" + port};
}

ProcessOptions on_hosts_of(int ranks_per_host) {
  ProcessOptions options{.environment = {{"FUNCOL_TRACE_DIR", "off"}},
                         .timeout = absl::Seconds(60)};
  if (ranks_per_host > 0) {
    options.environment.emplace_back("FUNCOL_RANKS_PER_HOST", text(ranks_per_host));
  }
  return options;
}

#ifdef WITH_NET
constexpr std::array kRanksPerHost = {0, 2};
#else
constexpr std::array kRanksPerHost = {0};
#endif

int lines_with(const std::string& output, const std::string& part) {
  return static_cast<int>(std::ranges::count_if(
      sorted_lines(output), [&](const std::string& line) { return contains(line, part); }));
}

void require_done(const ProcessResult& result, int ranks, int restarts) {
  INFO(result);
  REQUIRE(result.exit_status == 0);
  REQUIRE(sorted_lines(result.out) == Strings(ranks, "done"));
  REQUIRE(lines_with(result.err, "; restart ") == restarts);
}

TEST_CASE("each rank is restarted up to the limit, with its count and its input") {
  const std::string script = R"sh(
      read -r line; printf "$RANK/$WORLD_SIZE $FUNCOL_RESTART_COUNT/$FUNCOL_MAX_RESTARTS $line"
      [ $RANK = 1 ] && ! FIRST && exec sleep 60
      [ $FUNCOL_RESTART_COUNT = 2 ] && while ! [ -e restarted ]; do sleep 0.01; done
      exit 7)sh";
  const TemporaryDirectory folder;
  Subprocess launcher(restarting_job(2, 2, script, {"--label"}),
                      {.input = "a\nb\nc\n", .directory = folder.path()});
  REQUIRE(launcher.wait_for_output("funcol: rank 1 exited with status 7; restart 1 of 2\n"));
  folder.write("restarted", "");
  const ProcessResult result = launcher.wait();
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(sorted_lines(result.out) ==
        Strings{"[0] 0/2 0/2 a", "[0] 0/2 1/2 b", "[0] 0/2 2/2 c", "[1] 1/2 0/2 ", "[1] 1/2 1/2 "});
  CHECK(
      result.err.ends_with("funcol: rank 0 is not restarted: it has reached --max-restarts 2\n"
                           "funcol: rank 0 exited with status 7\n"));
}

TEST_CASE("a restarted rank is in the launcher's process group, whatever its output") {
  const std::string flag = GENERATE("--label", "--inherit-output");
  Subprocess launcher(
      restarting_job(1, 1, "FIRST && kill -9 $$; cut -d' ' -f5 /proc/$$/stat", {flag}));
  const std::string group = text(launcher.pid(), '\n');
  const ProcessResult result = launcher.wait();
  CHECK(result.exit_status == 0);
  CHECK(result.out == (flag == "--label" ? "[0] " : "") + group);
  CHECK(result.err == "funcol: rank 0 was killed by signal 9 (Killed); restart 1 of 1\n");
}

TEST_CASE("what a failed rank left running is ended first, and nothing of another rank's") {
  const std::string script = R"sh(
      if FIRST; then
        (OWNER=$RANK RANK=0 setsid sh -c 'env -i sleep 60 & echo $$ $! >>left$OWNER; wait' &)
        while ! [ -s left0 -a -s left1 ]; do sleep 0.01; done
        [ $RANK = 0 ] && exit 1
        while ! [ -e seen ]; do sleep 0.01; done
      else
        for pid in $(cat left0 left1); do [ -e /proc/$pid ] && echo runs || echo ended; done
        touch seen
      fi)sh";
  const TemporaryDirectory folder;
  const ProcessResult result =
      run_process(restarting_job(2, 1, script), {.directory = folder.path()});
  INFO(result);
  CHECK(result.exit_status == 0);
  CHECK(result.out == "ended\nended\nruns\nruns\n");
}

TEST_CASE("a stop signal restarts nothing") {
  Subprocess launcher(restarting_job(2, 5, "echo up$RANK; exec sleep 60"));
  REQUIRE((launcher.wait_for_output("up0") && launcher.wait_for_output("up1")));
  // The second reaches the ranks and the launcher at once.
  kill(GENERATE(1, -1) * launcher.pid(), SIGTERM);
  const ProcessResult result = launcher.wait();
  CHECK(result.exit_status == 128 + SIGTERM);
  CHECK(result.err == "funcol: stopped by signal 15 (Terminated)\n");
}

TEST_CASE("a bad or unequal --max-restarts is refused") {
  CHECK(run_process(restarting_job(1, -1, "true")).exit_status == 2);
  const std::string port = unused_port();
  const Subprocess first(restarting_job(1, 2, "true", two_node_flags(0, port)));
  CHECK(run_process(restarting_job(1, 0, "true", two_node_flags(1, port))).err ==
        "funcol: node 0 has --max-restarts 2, and node 1 has --max-restarts 0\n");
}

TEST_CASE("a rank that has exited ends the others' rejoin, and their restarts") {
  const std::string script = "[ $RANK = $GONE ] && exit 0; REJOIN";
  const int gone = GENERATE(0, 1);
  ProcessOptions options = on_hosts_of(0);
  options.environment.emplace_back("GONE", text(gone));
  const auto check = [&](const ProcessResult& result, int restarts) {
    INFO(result);
    CHECK(result.exit_status == 1);
    CHECK(contains(result.out, text("FAILED_PRECONDITION: funcol::rejoin: rank ", gone,
                                    " has exited, and will not be restarted")));
    CHECK(contains(result.err, text("is not restarted: rank ", gone, " has already exited")) ==
          (restarts > 0));
  };
  for (const int restarts : {0, 1000}) {
    check(run_process(restarting_job(2, restarts, script), options), restarts);
  }
  const std::string port = unused_port();
  Subprocess other(restarting_job(1, 1000, script, two_node_flags(gone, port)), options);
  check(run_process(restarting_job(1, 1000, script, two_node_flags(1 - gone, port)), options), 1);
}

TEST_CASE("one rank, rank 0, several or all die, and the world is full again") {
  const ProcessOptions options = on_hosts_of(GENERATE(from_range(kRanksPerHost)));
  const std::string victims = GENERATE("3", "0", "12", "0123");
  // The survivors of a first `init` meet a replacement in either call.
  const std::string script =
      text("case $RANK in [", victims, "]) REJOIN die 1;; esac; REJOIN init");
  require_done(run_process(restarting_job(4, 1, script), options), 4,
               static_cast<int>(victims.size()));
}

TEST_CASE("a replacement that calls init meets survivors that call rejoin") {
  const std::string script = "[ $RANK = 1 ] && FIRST && REJOIN die 1; REJOIN init";
  require_done(run_process(restarting_job(3, 1, script), on_hosts_of(0)), 3, 1);
}

TEST_CASE("a late replacement is not handed the failure of an earlier attempt") {
  const int late = GENERATE(0, 2);
  const std::string script =
      text("[ $RANK = ", late, " ] || FUNCOL_TIMEOUT=1s REJOIN; ", "FIRST && REJOIN die 1; ",
           "while ! [ -e go ]; do sleep 0.01; done; REJOIN init");
  const TemporaryDirectory folder;
  ProcessOptions options = on_hosts_of(0);
  options.directory = folder.path();
  Subprocess launcher(restarting_job(3, 1, script, {"--label"}), options);
  REQUIRE(launcher.wait_for_output("restart 1 of 1"));
  const std::string missing = text("rank ", late, " did not arrive");
  REQUIRE(eventually([&] { return lines_with(launcher.out(), missing) >= 3; }));
  folder.write("go", "");
  const ProcessResult result = launcher.wait();
  INFO(result);
  CHECK(result.exit_status == 0);
  CHECK(lines_with(result.out, "] done") == 3);
  CHECK(lines_with(result.out, text('[', late, "] ")) == 1);
}

TEST_CASE("ranks that are restarted by hand rejoin, also the rank that serves the store") {
  const int victim = GENERATE(0, 1);
  const std::string port = unused_port();
  const auto options = [&](int rank) {
    ProcessOptions made = on_hosts_of(0);
    made.environment.insert(made.environment.end(), {{"RANK", text(rank)},
                                                     {"WORLD_SIZE", "2"},
                                                     {"MASTER_ADDR", "127.0.0.1"},
                                                     {"MASTER_PORT", port},
                                                     {"FUNCOL_RESTART_COUNT", "0"}});
    return made;
  };
  Subprocess survivor({REJOINING_RANK}, options(1 - victim));
  REQUIRE(run_process({REJOINING_RANK, "die", "1"}, options(victim)).signal == SIGKILL);
  require_done(run_process({REJOINING_RANK}, options(victim)), 1, 0);
  require_done(survivor.wait(), 1, 0);
}

#ifdef WITH_NET
TEST_CASE("ranks that disagree are told so, and do not try for ever") {
  const std::string script =
      text("[ $RANK = ", GENERATE(0, 2), " ] && export FUNCOL_BACKEND=net; REJOIN");
  const ProcessResult result = run_process(restarting_job(3, 0, script), on_hosts_of(0));
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(lines_with(result.out, "FAILED_PRECONDITION") == 3);
  CHECK(contains(result.out, "backend"));
}
#endif

TEST_CASE("a survivor holds no more after many restarts than after a few") {
  const ProcessResult result = run_process(
      restarting_job(4, 24, "case $RANK in 0) REJOIN census;; 1) REJOIN die 24;; esac; REJOIN"),
      on_hosts_of(GENERATE(from_range(kRanksPerHost))));
  INFO(result);
  REQUIRE(result.exit_status == 0);
  std::vector<std::array<int64_t, 4>> worlds;
  std::istringstream words(result.out);
  for (std::string word; words >> word;) {
    if (word != "census") continue;
    for (int64_t& count : worlds.emplace_back()) words >> count;
  }
  REQUIRE(worlds.size() == 25);
  // Peers let go in their own time, so the least of the last worlds meets the most of the first.
  // With fewer than eight of each, chance alone would fail that now and then.
  for (size_t kind = 0; kind < 4; ++kind) {
    CAPTURE(kind);
    std::vector<int64_t> counts(worlds.size());
    std::ranges::transform(worlds, counts.begin(), [&](const auto& world) { return world[kind]; });
    CHECK(*std::min_element(counts.end() - 8, counts.end()) <=
          *std::max_element(counts.begin() + 1, counts.begin() + 9));
  }
}

// --rng-seed gives other moments.
TEST_CASE("random ranks die at random moments, on one node and on two") {
  const int ranks_per_host = GENERATE(from_range(kRanksPerHost));
  const ProcessOptions options = on_hosts_of(ranks_per_host);
  const unsigned seed = Catch::getCurrentContext().getConfig()->rngSeed() % 1000000;
  CAPTURE(ranks_per_host, seed);
  require_done(
      run_process(restarting_job(4, 4, text("REJOIN random $((RANK + 1)) ", seed)), options), 4,
      10);
  const std::string script = text("REJOIN random 3 ", seed + 1);
  const std::string port = unused_port();
  Subprocess second(restarting_job(2, 3, script, two_node_flags(1, port)), options);
  require_done(run_process(restarting_job(2, 3, script, two_node_flags(0, port)), options), 2, 6);
  require_done(second.wait(), 2, 6);
}

}  // namespace
}  // namespace funcol::test
