// Jobs on two hosts that are made of network namespaces.
#include <absl/strings/str_split.h>

#include <map>
#include <regex>
#include <string>
#include <vector>

#include "base/status.h"
#include "support/catch.h"
#include "support/platform.h"
#include "support/subprocess.h"
#include "support/temporary_directory.h"

namespace funcol::test {
namespace {

using detail::text;
using Words = std::vector<std::string>;

// Each rank's line, and the whole job's output for when one is wrong.
struct Outcomes {
  std::map<int, std::string> lines;
  ProcessResult job;
};

struct HostJob {
  std::string hosts = "2,2";
  // Of host_rank.
  Words arguments = {"routes"};
  std::vector<std::pair<std::string, std::string>> environment = {};
  Words launcher_options = {};
  // Shell commands that each rank runs first.
  std::string preamble = {};
};

// The launchers see no rank fail, and so end none. A call's timeout is far beyond the job's.
Outcomes run_on_hosts(const HostJob& job) {
  Words command = {ON_HOSTS, job.hosts};
  command.insert(command.end(), job.launcher_options.begin(), job.launcher_options.end());
  command.insert(command.end(), {"--", "unshare", "--mount", "sh", "-c",
                                 job.preamble + "\n\"$0\" \"$@\"; true", HOST_RANK});
  command.insert(command.end(), job.arguments.begin(), job.arguments.end());
  auto environment = job.environment;
  environment.emplace_back("FUNCOL", FUNCOL_COMMAND);
  Outcomes outcomes;
  outcomes.job = run_process(command, {.environment = environment, .timeout = absl::Seconds(60)});
  INFO(outcomes.job);
  for (const std::string& line : Words(absl::StrSplit(outcomes.job.out, '\n'))) {
    if (!line.starts_with("rank ")) continue;
    outcomes.lines[std::stoi(line.substr(5))] = line.substr(line.find(": ") + 2);
  }
  if (outcomes.job.timed_out) FAIL("the job did not end");
  return outcomes;
}

void require_from(const Outcomes& outcomes, const std::vector<int>& ranks, const Words& parts) {
  INFO(outcomes.job);
  for (const int rank : ranks) {
    CAPTURE(rank);
    REQUIRE(outcomes.lines.contains(rank));
    for (const std::string& part : parts) REQUIRE(contains(outcomes.lines.at(rank), part));
  }
}

TEST_CASE("Each group takes its own route", "[.hosts]") {
  require_from(run_on_hosts({}), {0, 1, 2, 3},
               {"shm+net [0, 0, 1, 1], dp net [0, 1], tp shm [0, 0]"});

  const Outcomes uneven = run_on_hosts({.hosts = "3,1"});
  require_from(uneven, {0}, {"shm+net [0, 0, 0, 1], dp shm [0, 0], tp shm [0, 0]"});
  require_from(uneven, {3}, {"shm+net [0, 0, 0, 1], dp net [0, 1], tp net [0, 1]"});

  require_from(run_on_hosts({.environment = {{"FUNCOL_BACKEND", "net"}}}), {0, 1, 2, 3},
               {"net [0, 1, 2, 3], dp net [0, 1], tp net [0, 1]"});
}

TEST_CASE("Ranks with one host name and the settings of one host find that they are apart",
          "[.hosts]") {
  HostJob job{.hosts = "1,1", .preamble = "export LOCAL_WORLD_SIZE=2 LOCAL_RANK=$RANK"};
  require_from(run_on_hosts(job), {0, 1}, {"net [0, 1]"});

  job.environment = {{"FUNCOL_BACKEND", "shm"}, {"FUNCOL_TIMEOUT", "1s"}};
  require_from(run_on_hosts(job), {1}, {"on another host", "cannot share memory"});
}

TEST_CASE("Ranks whose names resolve in different orders connect", "[.hosts]") {
  const TemporaryDirectory folder;
  folder.write("hosts", "10.77.0.1 first\nfd77::1 first\n");
  folder.write("gai.0", "precedence ::ffff:0:0/96 100\nprecedence ::/0 1\n");
  folder.write("gai.1", "precedence ::ffff:0:0/96 1\nprecedence ::/0 100\n");
  const int first_in_ipv6 = GENERATE(0, 1);
  const std::string preamble = R"sh(
    mount --bind "$FILES/hosts" /etc/hosts
    mount --bind "$FILES/gai.$((RANK == FIRST_IN_IPV6))" /etc/gai.conf
    export MASTER_ADDR=first MASTER_PORT=29501
    echo "rank $((RANK + 10)): $(getent ahosts first | head -n 1)")sh";
  const Outcomes outcomes = run_on_hosts(
      {.hosts = "1,1",
       .environment = {{"FILES", folder.path()}, {"FIRST_IN_IPV6", text(first_in_ipv6)}},
       .preamble = preamble});
  require_from(outcomes, {10 + first_in_ipv6}, {"fd77::1"});
  require_from(outcomes, {11 - first_in_ipv6}, {"10.77.0.1"});
  require_from(outcomes, {0, 1}, {"net [0, 1]"});
}

TEST_CASE("The family and the interface can be chosen", "[.hosts]") {
  require_from(run_on_hosts({.hosts = "1,1",
                             .environment = {{"ON_HOSTS_MASTER", "[fd77::1]:29500"}},
                             .launcher_options = {"--family", "ipv6", "--interface", "link0"}}),
               {0, 1}, {"net [0, 1]"});
  // Each host's loopback leads nowhere, which shows that the choice is followed.
  require_from(run_on_hosts({.hosts = "1,1", .launcher_options = {"--interface", "lo"}}), {0, 1},
               {"cannot be reached at 127.0.0.1:"});
  require_from(run_on_hosts({.hosts = "1,1",
                             .preamble = "[ $RANK = 0 ] || export FUNCOL_SOCKET_IFNAME=ib9"}),
               {0, 1}, {"rank 1 could not start", "no interface \"ib9\"", "link0"});
}

TEST_CASE("A dead rank is named on every rank, and the others go on", "[.hosts]") {
  using Death = std::tuple<const char*, const char*, int, const char*>;
  const auto [hosts, fault, victim, length] =
      GENERATE(Death{"2,2", "kill", 3, "1"}, Death{"2,2", "kill", 0, "4000000"},
               Death{"3,1", "kill", 3, "4000000"}, Death{"3,1", "kill", 1, "1"},
               Death{"3,1", "orphan", 3, "1"});
  CAPTURE(hosts, fault, victim, length);
  std::vector<int> others = {0, 1, 2, 3};
  std::erase(others, victim);
  require_from(run_on_hosts({.hosts = hosts, .arguments = {fault, text(victim), length}}), others,
               {text("UNAVAILABLE: rank ", victim, " died or exited"),
                text("survivors [", others[0], ", ", others[1], ", ", others[2], "]")});
}

TEST_CASE("A cut link is named on both sides, and only the majority goes on", "[.hosts]") {
  const std::vector<std::pair<std::string, std::string>> limit = {{"FUNCOL_HEARTBEAT_LIMIT", "1s"}};
  const Outcomes even = run_on_hosts({.arguments = {"cut", "2", "4000000"}, .environment = limit});
  require_from(even, {0, 1}, {"UNAVAILABLE", "became unreachable", "survivors [0, 1]"});
  require_from(even, {2, 3},
               {"UNAVAILABLE", "became unreachable", "FAILED_PRECONDITION",
                "has no majority: it cannot reach ranks 0, 1,"});
  CHECK(std::regex_search(even.lines.at(0), std::regex("ranks? [23](, 3)? died or")));
  CHECK(std::regex_search(even.lines.at(3), std::regex("ranks? [01](, 1)? died or")));

  const Outcomes uneven =
      run_on_hosts({.hosts = "3,1", .arguments = {"cut", "0", "1"}, .environment = limit});
  require_from(uneven, {0, 1, 2}, {"rank 3 died or became unreachable", "survivors [0, 1, 2]"});
  require_from(uneven, {3}, {"became unreachable", "has no majority"});
}

TEST_CASE("One cut path among three hosts costs one host, and its ends name each other",
          "[.hosts]") {
  const int lower = GENERATE(0, 1);
  const int higher = lower + 1;
  const int third = lower == 0 ? 2 : 0;
  const Outcomes outcomes = run_on_hosts({.hosts = "2,2,2",
                                          .arguments = {"cut-path", text(lower, " ", higher)},
                                          .environment = {{"FUNCOL_HEARTBEAT_LIMIT", "1s"}}});
  const auto ranks_of = [](int host) { return std::vector{2 * host, 2 * host + 1}; };
  const std::string survivors = lower == 0 ? "survivors [0, 1, 4, 5]" : "survivors [0, 1, 2, 3]";
  require_from(outcomes, {0, 1, 2, 3, 4, 5}, {"the world is UNAVAILABLE"});
  require_from(outcomes, ranks_of(lower), {survivors});
  require_from(outcomes, ranks_of(third), {survivors});
  require_from(outcomes, ranks_of(higher),
               {text("was dropped from group \"world\": it cannot reach ranks ", 2 * lower, ", ",
                     2 * lower + 1, ", and only one side")});

  INFO(outcomes.job);
  const auto names = [&](int rank, int host) {
    const std::string any = text("[", 2 * host, 2 * host + 1, "]");
    return std::regex_search(outcomes.lines.at(rank),
                             std::regex(text("^ranks? ", any, "(, ", any, ")? died or became")));
  };
  for (const int rank : ranks_of(lower)) CHECK(names(rank, higher));
  for (const int rank : ranks_of(higher)) CHECK(names(rank, lower));
  for (const int rank : ranks_of(third)) CHECK((names(rank, lower) || names(rank, higher)));
}

TEST_CASE("A rank that reaches both ends of a cut hears of it while it waits for them",
          "[.hosts]") {
  const Outcomes outcomes = run_on_hosts({.hosts = "1,1,1",
                                          .arguments = {"beside-cut"},
                                          .environment = {{"FUNCOL_HEARTBEAT_LIMIT", "1s"}}});
  require_from(outcomes, {0}, {"UNAVAILABLE: rank 1 died or became unreachable"});
  require_from(outcomes, {1}, {"UNAVAILABLE: rank 0 died or became unreachable"});
  require_from(outcomes, {2}, {"UNAVAILABLE", "became unreachable from the host of rank"});
}

TEST_CASE("A rank that resumes after the others have shrunk and exited does not go on",
          "[.hosts]") {
  const Outcomes outcomes = run_on_hosts({.hosts = "1,3",
                                          .arguments = {"resume-after-exits"},
                                          .environment = {{"FUNCOL_HEARTBEAT_LIMIT", "1s"}}});
  require_from(outcomes, {1, 2, 3}, {"survivors [1, 2, 3]"});
  require_from(outcomes, {0}, {"FAILED_PRECONDITION"});
}

TEST_CASE("A rank that is paused for longer than the heartbeat limit is not lost", "[.hosts]") {
  require_from(run_on_hosts({.hosts = "3,1",
                             .arguments = {"pause"},
                             .environment = {{"FUNCOL_HEARTBEAT_LIMIT", "1s"}}}),
               {0, 1, 2, 3}, {"OK"});
}

TEST_CASE("A paused rank whose listen queue fills is lost, and takes nobody with it", "[.hosts]") {
  const Outcomes outcomes =
      run_on_hosts({.hosts = "3,1",
                    .arguments = {"long-pause"},
                    .environment = {{"FUNCOL_HEARTBEAT_LIMIT", "1s"}},
                    .preamble = "[ $RANK != 3 ] || echo 4 >/proc/sys/net/core/somaxconn"});
  require_from(outcomes, {0, 1, 2}, {"rank 3 died or became unreachable", "survivors [0, 1, 2]"});
  require_from(outcomes, {3}, {"UNAVAILABLE", "died or became unreachable", "FAILED_PRECONDITION"});
}

TEST_CASE("A rank with no descriptor for a new connection says so, and is not lost", "[.hosts]") {
  // Each victim needs two connections, which rank 1 dials and rank 3 accepts.
  const std::string allowance = GENERATE("0", "1");
  const std::string victim = GENERATE("1", "3");
  CAPTURE(allowance, victim);
  require_from(run_on_hosts({.arguments = {"want", victim, allowance}}), {0, 1, 2, 3},
               {"RESOURCE_EXHAUSTED", "Too many open files", "rank " + victim + " cannot connect",
                "survivors 4"});
}

TEST_CASE("A rank with no descriptor for shrink says so, and the others go on", "[.hosts]") {
  const Outcomes outcomes = run_on_hosts({.hosts = "3,3", .arguments = {"shrink-in-want"}});
  require_from(outcomes, {1},
               {"RESOURCE_EXHAUSTED", "Too many open files", "rank 1 cannot connect to rank 4"});
  require_from(outcomes, {0, 2, 3, 4, 5}, {"survivors [0, 2, 3, 4, 5]"});
}

TEST_CASE("A rank that is paused inside shrink learns that it was dropped", "[.hosts]") {
  const Outcomes outcomes = run_on_hosts({.hosts = "3,1",
                                          .arguments = {"pause-in-shrink"},
                                          .environment = {{"FUNCOL_HEARTBEAT_LIMIT", "1s"}}});
  require_from(outcomes, {0, 1, 2}, {"survivors [0, 1, 2]"});
  require_from(outcomes, {3}, {"rank 3 was dropped"});
}

TEST_CASE("A slow link is no timeout while data keeps coming", "[.slow_link]") {
  const Outcomes outcomes =
      run_on_hosts({.hosts = "1,1",
                    .arguments = {"slow"},
                    .preamble = "tc qdisc add dev link0 root tbf rate 160mbit burst 256kb latency "
                                "50ms && echo \"rank 1$RANK: slowed\""});
  require_from(outcomes, {0, 1}, {"OK"});
  if (!outcomes.lines.contains(10)) skip("this kernel cannot slow a link");
}

TEST_CASE("A call whose data is still on its way outlasts the failure of the next", "[.hosts]") {
  require_from(run_on_hosts({.hosts = "1,1",
                             .arguments = {"abort-next"},
                             .preamble = "echo 4096 2000000 2000000 >/proc/sys/net/ipv4/tcp_wmem"}),
               {0, 1}, {"OK"});
}

TEST_CASE("A message's peer that has left is named, even if its child keeps the connection",
          "[.hosts]") {
  require_from(run_on_hosts({.hosts = "1,1", .arguments = {"leave"}}), {1},
               {"rank 0 left the group"});
}

TEST_CASE("Ranks may exit as soon as their last call has finished", "[.hosts]") {
  require_from(run_on_hosts({.arguments = {"exit", GENERATE("1", "4000000")}}), {0, 1, 2, 3},
               {"OK"});
}

TEST_CASE("A rank's store requests do not grow with the world, and end with start-up", "[.hosts]") {
  const auto requests_with = [](const std::string& hosts) {
    const Outcomes outcomes = run_on_hosts({.hosts = hosts, .arguments = {"costs"}});
    require_from(outcomes, {0}, {"store requests", " then 0;"});
    return std::stoi(outcomes.lines.at(0).substr(outcomes.lines.at(0).find_first_of("0123456789")));
  };
  CHECK(requests_with("16,16") <= requests_with("4,4"));
}

TEST_CASE("A rank keeps its signal handlers, and lends a program that it runs no socket",
          "[.hosts]") {
  require_from(run_on_hosts({.hosts = "2,1", .arguments = {"footprint"}}), {0, 1, 2},
               {"libfabric loaded; 0 handlers changed; 0 descriptors survive exec; 0 threads for "
                "20 busy groups"});
}

TEST_CASE("A job on one host does not load libfabric, whatever its address", "[.hosts]") {
  require_from(run_on_hosts({.hosts = "2,1",
                             .arguments = {"footprint"},
                             .preamble = "[ $RANK = 2 ] && exit; export WORLD_SIZE=2"}),
               {0, 1}, {"libfabric not loaded"});
}

TEST_CASE("A long wait for another host takes almost no CPU", "[.hosts]") {
  const Outcomes outcomes = run_on_hosts({.hosts = "1,1", .arguments = {"idle"}});
  require_from(outcomes, {0}, {"% of a core"});
  CHECK(std::stod(outcomes.lines.at(0)) < 10);
}

TEST_CASE("A rank that runs short at any point of start-up is the one that is named", "[.hosts]") {
  using Shortage = std::pair<const char*, int>;
  const auto [resource, step] = GENERATE(Shortage{"threads", 1}, Shortage{"descriptors", 5});
  int failures = 0;
  for (int allowance = step == 1 ? 0 : 4;; allowance += step) {
    CAPTURE(resource, allowance);
    const Outcomes outcomes = run_on_hosts({.hosts = "1,1",
                                            .arguments = {"short-start", resource, text(allowance)},
                                            .environment = {{"FUNCOL_TIMEOUT", "20s"}}});
    require_from(outcomes, {1}, {});
    if (outcomes.lines.at(1) == "OK") break;
    require_from(outcomes, {1}, {"RESOURCE_EXHAUSTED"});
    require_from(outcomes, {0}, {"rank 1"});
    REQUIRE(++failures < 20);
  }
  CHECK(failures >= 3);
}

TEST_CASE("A filter that hides libfabric's TCP provider is named", "[.hosts]") {
  require_from(run_on_hosts({.hosts = "1,1", .environment = {{"FI_PROVIDER", "efa"}}}), {0, 1},
               {"could not start", "add the provider to the list FI_PROVIDER=\"efa\""});
}

TEST_CASE("Doctor shows the hosts and the routes", "[.hosts]") {
  const ProcessResult result = run_process({ON_HOSTS, "3,1", "--", FUNCOL_COMMAND, "doctor"},
                                           {.environment = {{"FUNCOL", FUNCOL_COMMAND}}});
  INFO(result);
  CHECK(result.exit_status == 0);
  CHECK(contains(result.out, "2 hosts"));
  CHECK(contains(result.out, "has ranks 0, 1, 2"));
  CHECK(contains(result.out, "shared memory with ranks 1, 2, and the network with 1 other rank"));
  CHECK(contains(result.out, "(TCP), on link0 (10.77.0.2)"));
}

}  // namespace
}  // namespace funcol::test
