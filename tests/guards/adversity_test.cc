// Real processes that run short, are interrupted, fork, throw or die. Each rank checks its own
// values, and that it leaked nothing.
#include <unistd.h>
#include <csignal>
#include <filesystem>

#include "base/status.h"
#include "guarded_job.h"
#include "store/wire.h"
#include "support/catch.h"
#include "support/checks.h"

namespace funcol::test {
namespace {

using detail::text;
using enum StoreServer;

void require_all_pass(const std::vector<RankProcess>& ranks) {
  for (const RankProcess& rank : ranks) REQUIRE(outcome_of(rank) == "OK");
}

// Runs three ranks, of which `victim` has only `allowance` of `resource`, and gives its outcome.
// Unless it is `cut_off` from them, the others must hear of its failure, and not time out.
std::string run_short_of(const std::string& resource, int64_t allowance, int victim,
                         StoreServer server, bool cut_off = false) {
  const bool by_hand = server == kRankZero;
  CAPTURE(resource, allowance, victim, by_hand);
  Variables variables;
  if (cut_off) variables["FUNCOL_TIMEOUT"] = victim == 0 ? "100ms" : "1s";
  const GuardedJob job(cut_off ? 2 : 3, server, variables);
  const auto ranks = job.start_all("reduce", victim, {resource, text(allowance)});
  const std::string outcome = outcome_of(ranks[victim]);
  CAPTURE(outcome);
  if (outcome == "OK") {
    require_all_pass(ranks);
    return outcome;
  }
  const std::string own_failure = text("rank ", victim, " could not start");
  require_parts(outcome, {"RESOURCE_EXHAUSTED", "funcol::init: " + own_failure});
  for (const RankProcess& rank : ranks) {
    if (rank == ranks[victim]) continue;
    const std::string told = outcome_of(rank);
    if (cut_off) {
      require_parts(told, {"DEADLINE_EXCEEDED", text("rank ", victim, " did not arrive")});
    } else {
      // If the ranks had met by then, it is their first call that fails.
      require_parts(told, {"RESOURCE_EXHAUSTED", outcome.substr(outcome.find(own_failure))});
    }
  }
  return outcome;
}

TEST_CASE("Whichever descriptor is the one too many, every rank is told whose it was") {
  const StoreServer server = GENERATE(kRankZero, kLauncher);
  const int victim = GENERATE(0, 1);
  // With fewer than this, a rank cannot reach the others at all.
  const int to_be_heard = victim == 0 && server == kRankZero ? 10 : 1;
  for (int allowance = 0;; ++allowance) {
    REQUIRE(allowance < 20);
    // A world of two needs one fewer than a world of three.
    if (allowance == to_be_heard - 1 && allowance > 0) continue;
    const std::string outcome =
        run_short_of("descriptors", allowance, victim, server, allowance < to_be_heard);
    if (outcome == "OK") {
      CHECK(allowance > 1);
      break;
    }
    require_parts(outcome, {"Too many open files"});
  }
}

TEST_CASE("A host name that cannot be looked up for want of a descriptor is not called unknown") {
  const GuardedJob job(2, kRankZero, {{"MASTER_ADDR", "localhost"}});
  require_parts(outcome_of(job.start(1, {"reduce", "descriptors", "0"})), {"Too many open files"});
}

TEST_CASE("Whichever thread cannot be started, every rank is told whose it was") {
  for (const int victim : {0, 1}) {
    int allowance = 0;
    for (std::string outcome;
         (outcome = run_short_of("threads", allowance, victim, kLauncher)) != "OK";) {
      require_parts(outcome, {"cannot start thread"});
      REQUIRE(++allowance < 10);
    }
    CHECK(allowance > 0);
  }
  require_parts(run_short_of("threads", 0, 0, kRankZero, /*cut_off=*/true), {"funcol-store"});
}

TEST_CASE("Ranks as threads do not wait for one whose thread could not be started") {
  const GuardedJob job(1, kRankZero);
  for (int allowance = 0;; ++allowance) {
    REQUIRE(allowance < 20);
    const std::string outcome = outcome_of(job.start(0, {"threads", "threads", text(allowance)}));
    if (outcome == "OK" && allowance > 0) break;
    require_parts(outcome, {"RESOURCE_EXHAUSTED", "cannot start"});
  }
}

TEST_CASE("Whichever mapping is the one too many, every rank is told whose it was") {
  constexpr int64_t kStepKibibytes = 129 << 10;
  for (const int victim : {0, 1}) {
    int64_t allowance = 1 << 10;
    while (run_short_of("address-space", allowance, victim, kLauncher) != "OK") {
      REQUIRE((allowance += kStepKibibytes) < 20 * kStepKibibytes);
    }
    CHECK(allowance > kStepKibibytes);
  }
}

TEST_CASE("A file size limit gives an error that says how much is needed, and not a signal") {
  for (const int victim : {0, 1}) {
    require_parts(run_short_of("file-size", 1024, victim, kRankZero), {"ulimit -f", "268435456"});
  }
}

TEST_CASE("A result that does not fit fails the call on every rank") {
  const GuardedJob job(2, kLauncher);
  const std::vector<std::string> arguments = {"gather-much", "file-size", "262144"};
  const RankProcess ranks[] = {job.start(0, arguments), job.start(1, arguments)};
  for (const RankProcess& rank : ranks) {
    require_parts(outcome_of(rank), {"RESOURCE_EXHAUSTED", "ulimit -f"});
  }
}

TEST_CASE("Signals that interrupt system calls disturb neither init, nor calls, nor teardown") {
  require_all_pass(GuardedJob(3, GENERATE(kRankZero, kLauncher)).start_all("interrupted"));
}

TEST_CASE("A hundred worlds in turn leave nothing in the process") {
  require_all_pass(GuardedJob(3, kRankZero).start_all("repeat"));
}

TEST_CASE("A hundred worlds in turn do not fill the launcher's store") {
  const GuardedJob job(2, kLauncher);
  require_all_pass(job.start_all("repeat"));
  const RawSocket client(job.store());
  client.send(validate() + u8(7));
  CHECK(static_cast<uint8_t>(client.receive(8).at(0)) < 80);
}

TEST_CASE("A rank that throws keeps its exception, and its peer's call fails") {
  const std::string part = GENERATE("unwind", "unwind-with-call");
  const GuardedJob job(2, kRankZero);
  const auto ranks = job.start_all(part);
  REQUIRE(ranks[1]->wait_for_output("caught the user's own"));
  REQUIRE(ranks[0]->wait_for_output("outcome"));
  ranks[1]->send_signal(SIGUSR1);
  require_parts(outcome_of(ranks[0]), {"rank 1"});
  CHECK(outcome_of(ranks[1]) == "OK");
}

TEST_CASE("Memory that a paused peer could read comes back when it leaves, with no further call") {
  const auto ranks = GuardedJob(2, kRankZero).start_all("leave-first");
  REQUIRE(ranks[0]->wait_for_output("outcome"));
  ranks[1]->send_signal(SIGUSR1);
  require_parts(outcome_of(ranks[0]), {"DEADLINE_EXCEEDED"});
  CHECK(outcome_of(ranks[1]) == "OK");
}

TEST_CASE("A forked child is refused its parent's group, and its exit does the parent no harm") {
  require_all_pass(GuardedJob(2, kRankZero).start_all("fork"));
}

// Rank 0 has its own heap open, and that of each rank that it has taken in.
void wait_for_clients(const Subprocess& rank_zero, int clients) {
  wait_until([&] {
    int heaps = 0;
    for (const auto& entry :
         std::filesystem::directory_iterator(text("/proc/", rank_zero.pid(), "/fd"))) {
      std::error_code closed;
      heaps += contains(std::filesystem::read_symlink(entry, closed).native(), "funcol-heap");
    }
    return heaps == clients + 1;
  });
}

TEST_CASE("A rank that dies during start-up is named at once, also to ranks that come later") {
  const GuardedJob job(5, kLauncher);
  const RankProcess ranks[] = {job.start(0), job.start(1), job.start(2)};
  wait_for_clients(*ranks[0], 2);
  ranks[2]->send_signal(SIGKILL);
  const std::string named = "UNAVAILABLE: funcol::init: rank 2 died or left during start-up";
  CHECK(outcome_of(ranks[1]) == named);
  CHECK(outcome_of(job.start(3)) == named);
  CHECK(outcome_of(ranks[0]) == named);
  CHECK(outcome_of(job.start(4)) == named);
}

TEST_CASE("A rank 0 that dies during start-up is named at once") {
  const GuardedJob job(3, GENERATE(kRankZero, kLauncher));
  const RankProcess ranks[] = {job.start(0), job.start(1)};
  wait_for_clients(*ranks[0], 1);
  ranks[0]->send_signal(SIGKILL);
  require_parts(outcome_of(ranks[1]), {"rank 0 died or left during start-up"});
}

TEST_CASE("A rank 0 whose store closes before it has published the unique id is named at once") {
  const GuardedJob job(2, kRankZero);
  std::optional server = ok(TcpStoreServer::listen({.port = job.port()}));
  const RankProcess client = job.start(
      1, {"reduce"}, {{"TORCHELASTIC_RUN_ID", "run"}, {"TORCHELASTIC_RESTART_COUNT", "0"}});
  ok(client_of(*server)->get("funcol//run/inits/1", kPatience));
  server.reset();
  require_parts(outcome_of(client), {"rank 0 died or left during start-up"});
}

TEST_CASE("A rank that never connects is named by all the others when the first runs out of time") {
  const GuardedJob job(3, kLauncher);
  const RankProcess zero = job.start(0);
  wait_for_clients(*zero, 0);
  const RankProcess one = job.start(1, {"reduce"}, {{"FUNCOL_TIMEOUT", "1s"}});
  for (const RankProcess* rank : {&zero, &one}) {
    require_parts(outcome_of(*rank), {"DEADLINE_EXCEEDED", "rank 2 did not arrive"});
  }
}

std::string log_of_rank_zero(const std::string& level) {
  const auto ranks = GuardedJob(2, kRankZero, {{"FUNCOL_LOG", level}}).start_all("abort");
  for (const RankProcess& rank : ranks) require_parts(outcome_of(rank), {"ABORTED"});
  return ranks[0]->err();
}

TEST_CASE("The log is quiet until FUNCOL_LOG names a level, and then tagged with the rank") {
  CHECK(log_of_rank_zero("").empty());
  CHECK(log_of_rank_zero("off").empty());
  const std::string errors = log_of_rank_zero("error");
  require_parts(errors, {"[funcol] [error] [rank 0] ", "first line\\nsecond line"});
  CHECK_FALSE(contains(errors, "[info]"));
  require_parts(log_of_rank_zero("info"), {"[funcol] [info] [rank 0] joined", "[error] [rank 0]"});
  const GuardedJob job(1, kRankZero, {{"FUNCOL_LOG", "loud"}});
  require_parts(outcome_of(job.start(0)), {"INVALID_ARGUMENT", "FUNCOL_LOG=\"loud\"", "info"});
}

}  // namespace
}  // namespace funcol::test
