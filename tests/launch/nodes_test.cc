// funcol run on several nodes, which here share one host.
#include <array>
#include <csignal>

#include "base/status.h"
#include "job.h"
#include "launch/nodes.h"
#include "support/clock.h"
#include "support/temporary_directory.h"

namespace funcol::test {
namespace {

const ProcessOptions kWithSecret = {.environment = {{"FUNCOL_JOB_SECRET", "open sesame"}}};

struct Nodes {
  Strings command(int node, int ranks, const std::string& script, Strings flags = {}) const {
    flags.insert(flags.end(), {"--nnodes", std::to_string(count), "--node-rank",
                               std::to_string(node), "--master", master});
    return job(ranks, script, flags);
  }

  int count = 2;
  std::string master = detail::text("127.0.0.1:", unused_port());
};

void require_failure(const ProcessResult& result, const std::string& words, int status = 1) {
  INFO(result);
  REQUIRE(result.exit_status == status);
  REQUIRE(contains(result.err, words));
  REQUIRE_FALSE(contains(result.err, "sesame"));
}

void check_nodes_of_different_sizes(const std::string& host) {
  const Nodes nodes{3, detail::text(host, ':', unused_port())};
  const std::string script = detail::text(
      R"(echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $(cat) $(')", JOB_MEMBER, "' 1)");
  ProcessOptions options = kWithSecret;
  options.input = "input";
  Subprocess last(nodes.command(2, 2, script, {"--label"}), options);
  Subprocess first(nodes.command(0, 1, script, {"--label"}), options);
  const ProcessResult middle = run_process(nodes.command(1, 1, script, {"--label"}), options);
  INFO(middle);
  CHECK(middle.out == "[1] 1/4 0/1 100;101;102;103;\n");
  CHECK(first.wait().out == "[0] 0/4 0/1 input 100;101;102;103;\n");
  CHECK(sorted_lines(last.wait().out) ==
        Strings{"[2] 2/4 0/2 100;101;102;103;", "[3] 3/4 1/2 100;101;102;103;"});
  CHECK((first.wait().exit_status == 0 && middle.exit_status == 0 && last.wait().exit_status == 0));
}

TEST_CASE("nodes of different sizes make one world") {
  check_nodes_of_different_sizes(GENERATE("127.0.0.1", "localhost"));
}

TEST_CASE("nodes of different sizes make one world over IPv6", "[.ipv6]") {
  skip_without_ipv6_loopback();
  check_nodes_of_different_sizes("[::1]");
}

TEST_CASE("node 0 keeps its store while another node runs") {
  const Nodes nodes;
  Subprocess first(nodes.command(0, 3, "echo ended"));
  Subprocess second(nodes.command(1, 1, "trap 'exit 0' USR1; echo $MASTER_PORT; sleep 60 & wait"));
  REQUIRE((first.wait_for_output("ended") && second.wait_for_output("\n")));
  let_threads_run_for(absl::Milliseconds(300));
  REQUIRE_OK(connect_tcp_store("127.0.0.1", std::stoi(second.out()), {absl::Seconds(10)}).status());
  second.send_signal(SIGUSR1);
  CHECK(second.wait().exit_status == 0);
  CHECK(first.wait().exit_status == 0);
}

TEST_CASE("a killed supervisor's orphans do not include the ranks of an adopted launcher") {
  const Nodes nodes;
  const TemporaryDirectory folder;
  // Node 0 serves the store only once it adopts orphans, and so inherits node 1's launcher.
  const std::string adopt = detail::text("(until (exec 3<>/dev/tcp/127.0.0.1/",
                                         nodes.master.substr(nodes.master.find(':') + 1), R"x()
       do sleep 0.01; done 2>/dev/null
       ("${@/NODE/1}" &); touch adopted) &
      exec "${@/NODE/0}")x");
  Strings command = nodes.command(0, 1, R"x(
      # Node 1's process has the job's id and node 0's rank.
      [ $RANK = 0 ] || RANK=0 exec sh -c 'trap "echo asked to end; exit" TERM; touch ready; sleep 600 & wait'
      until [ -e ready -a -e adopted ]; do sleep 0.01; done; kill -KILL $PPID)x");
  *(std::ranges::find(command, "--node-rank") + 1) = "NODE";
  command.insert(command.begin(), {"bash", "-c", adopt, "bash"});
  Subprocess launchers(command, {.directory = folder.path()});
  CHECK(launchers.wait_for_output("asked to end"));
}

TEST_CASE("a stopped node 0 waits for the others only for its grace") {
  const Nodes nodes;
  Subprocess first(nodes.command(0, 1, "echo ended", {"--grace", "100ms"}));
  const Subprocess second(nodes.command(1, 1, "exec sleep 600"));
  REQUIRE(first.wait_for_output("ended"));
  first.send_signal(SIGTERM);
  require_failure(first.wait(), "stopped by signal 15", 128 + SIGTERM);
}

TEST_CASE("node 0 names a silent node, unless that one has said that it left") {
  // Side by side, since each takes the whole limit on silence.
  const Nodes silent{3};
  Subprocess failing(silent.command(0, 1, "true"));
  const Subprocess ended(silent.command(1, 1, "true"));
  const Subprocess paused(silent.command(2, 1, "echo started; exec sleep 600"));
  const Nodes late;
  Subprocess healthy(late.command(0, 1, "true"));
  const Subprocess leaving(late.command(1, 1, "echo $MASTER_PORT; exec sleep 600"));
  REQUIRE((paused.wait_for_output("started") && leaving.wait_for_output("\n")));
  paused.send_signal(SIGSTOP);
  leaving.send_signal(SIGSTOP);
  // As if it had been paused just after saying so.
  const auto store = connect_tcp_store("127.0.0.1", std::stoi(leaving.out()), {absl::Minutes(1)});
  REQUIRE_OK(store.status());
  REQUIRE_OK((*store)->set(tools::node_left_key(1), "1"));

  require_failure(failing.wait(), "funcol: node 2 fell silent\n");
  const ProcessResult result = healthy.wait();
  INFO(result);
  CHECK(result.exit_status == 0);
}

TEST_CASE("a node that comes back early waits for node 0's next job") {
  const Nodes nodes;
  Subprocess first(
      nodes.command(0, 1, "trap 'exit 0' USR1; echo ready; while sleep 0.05; do :; done"));
  REQUIRE(run_process(nodes.command(1, 1, "true")).exit_status == 0);
  Subprocess again(nodes.command(1, 1, "echo $RANK"));
  REQUIRE(first.wait_for_output("ready"));
  first.send_signal(SIGUSR1);
  REQUIRE(first.wait().exit_status == 0);
  CHECK(run_process(nodes.command(0, 2, "true")).exit_status == 0);
  CHECK(again.wait().out == "2\n");
}

TEST_CASE("a failure on one node ends the others, which name it") {
  // Side by side, since each takes a grace period.
  const Nodes exits;
  Subprocess healthy(exits.command(0, 3, "exec sleep 600"));
  Subprocess failing(exits.command(1, 1, "exit 7"));
  const Nodes killed;
  const Subprocess doomed(killed.command(0, 1, "exec sleep 600"));
  Subprocess orphan(killed.command(1, 1, "echo started; exec sleep 600"));
  REQUIRE(orphan.wait_for_output("started"));
  doomed.send_signal(SIGKILL);

  require_failure(failing.wait(), "funcol: rank 3 exited with status 7\n");
  require_failure(healthy.wait(), "funcol: on node 1, rank 3 exited with status 7\n");
  require_failure(orphan.wait(), "node 0's launcher has gone");
}

TEST_CASE("a missing node is named by all when the first runs out of time") {
  const Nodes nodes{4};
  Subprocess first(nodes.command(0, 1, "echo started"));
  REQUIRE(connect_tcp_store("127.0.0.1", std::stoi(nodes.master.substr(nodes.master.find(':') + 1)),
                            {absl::Minutes(1)})
              .ok());
  require_failure(run_process(nodes.command(2, 1, "echo started", {"--join-timeout", "300ms"})),
                  "nodes 1, 3 of 4 did not arrive");
  require_failure(first.wait(), "nodes 1, 3 of 4 did not arrive");
  CHECK(first.out().empty());
  require_failure(
      run_process(nodes.command(1, 1, "true"), {.environment = {{"FUNCOL_TIMEOUT", "50ms"}}}),
      "node 0 did not arrive");
}

TEST_CASE("a node that gives up just before the last node comes fails the job") {
  const std::string port = unused_port();
  const Nodes nodes{3, detail::text("127.0.0.1:", port)};
  Subprocess first(nodes.command(0, 1, "exec sleep 600", {"--grace", "100ms"}));
  const auto store = connect_tcp_store("127.0.0.1", std::stoi(port), {absl::Minutes(1)});
  REQUIRE_OK(store.status());
  // As if the all-gather's error had reached node 1, and the last entry had outrun it to node 0.
  REQUIRE_OK((*store)->add("funcol/nodes/sizes/searches", 1).status());
  REQUIRE_OK((*store)->set("funcol/nodes/sizes/absent", "failed 4 node 2 is late"));
  require_failure(run_process(nodes.command(1, 1, "true", {"--join-timeout", "1s"})),
                  "node 2 is late");
  Subprocess last(nodes.command(2, 1, "exec sleep 600", {"--grace", "100ms"}));
  require_failure(first.wait(), "node 2 is late");
  require_failure(last.wait(), "node 2 is late");
}

TEST_CASE("a launcher that does not fit is refused, and the job goes on") {
  const Nodes nodes;
  const std::string script = "trap 'exit 0' USR1; echo ready; while sleep 0.05; do :; done";
  Subprocess first(nodes.command(0, 1, "true"), kWithSecret);
  require_failure(run_process(nodes.command(1, 1, "true")), "set FUNCOL_JOB_SECRET");
  require_failure(
      run_process(nodes.command(1, 1, "true"), {.environment = {{"FUNCOL_JOB_SECRET", "sesame"}}}),
      "another secret");
  require_failure(run_process(Nodes{3, nodes.master}.command(1, 1, "true"), kWithSecret),
                  "node 0 has --nnodes 2, and node 1 has --nnodes 3");
  Subprocess second(nodes.command(1, 1, script), kWithSecret);
  REQUIRE(second.wait_for_output("ready"));
  require_failure(run_process(nodes.command(1, 1, "true"), kWithSecret),
                  "node 1 has joined this job already");
  require_failure(run_process(nodes.command(0, 1, "true"), kWithSecret), "Address already in use");
  second.send_signal(SIGUSR1);
  CHECK(second.wait().exit_status == 0);
  CHECK(first.wait().exit_status == 0);
}

TEST_CASE("launchers of two releases refuse each other at once, and say why") {
  // A launcher of 0.1.0 writes only its --nnodes here. It refuses any other text, and shows it.
  const std::string key = "funcol/nodes/count";
  const std::string advice = "all nodes need one release of funcol";
  const auto older = TcpStoreServer::listen({.host = "127.0.0.1"});
  REQUIRE_OK(older.status());
  REQUIRE_OK(connect_tcp_store("127.0.0.1", older->port()).value()->set(key, "2"));
  const ProcessResult refused =
      run_process(Nodes{2, detail::text("127.0.0.1:", older->port())}.command(1, 1, "true"));
  require_failure(refused, "node 0 runs another release of funcol than node 1");
  require_failure(refused, advice);

  const std::string port = unused_port();
  const Subprocess first(Nodes{2, "127.0.0.1:" + port}.command(0, 1, "true"));
  const auto store = connect_tcp_store("127.0.0.1", std::stoi(port), {absl::Minutes(1)});
  REQUIRE_OK(store.status());
  CHECK(contains((*store)->get(key, absl::Minutes(1)).value(), advice));
}

TEST_CASE("the interface and the family reach the ranks") {
  CHECK(run_process(job(1, "echo $FUNCOL_SOCKET_IFNAME $FUNCOL_SOCKET_FAMILY",
                        {"--interface", "lo", "--family", "ipv6"}))
            .out == "lo ipv6\n");
}

TEST_CASE("bad usage of the node flags exits 2 and names the cause") {
  const auto refuse = [](const Strings& command, const std::string& words) {
    require_failure(run_process(command), words, 2);
  };
  for (const char* master :
       {"host", "host:", ":1", "host:0", "host:65536", "::1:1", "[::1]", "[::1:1"}) {
    refuse(Nodes{2, master}.command(0, 1, "true"), "--master takes HOST:PORT");
  }
  for (const int node : {0, 1}) {
    refuse(Nodes{2, "192.0.2.1:1"}.command(node, 1, "true"), "set FUNCOL_JOB_SECRET");
  }
  refuse(Nodes{}.command(2, 1, "true"), "from 0 to 1, not 2");
  refuse(Nodes{0}.command(0, 1, "true"), "number of nodes");
  refuse(Nodes{}.command(0, 1, "true", {"--join-timeout", "soon"}), "\"soon\"");
  refuse(Nodes{}.command(0, 1, "true", {"--port", "1"}), "excludes");
  refuse(job(1, "true", {"--nnodes", "2"}), "needs --node-rank, and --master");
  refuse(job(1, "true", {"--interface", "nowhere0"}), "no interface \"nowhere0\"");
  refuse(job(1, "true", {"--family", "ipx"}), "ipv4");
  require_failure(run_process(job(1, "true"), {.environment = {{"FUNCOL_SOCKET_FAMILY", "ipx"}}}),
                  "FUNCOL_SOCKET_FAMILY=\"ipx\" is not ipv4 or ipv6", 2);
}

TEST_CASE("a launcher whose store could not take every rank says so, and all nodes hear it") {
  const std::string limited = R"(ulimit -n 40; exec "$@")";
  const std::string reason = "node 0's launcher cannot open the ";
  const Nodes nodes;
  Subprocess first(in_shell(limited, nodes.command(0, 1, "exec sleep 60")));
  require_failure(run_process(nodes.command(1, 40, "exec sleep 60")), reason);
  require_failure(first.wait(), "Too many open files");
}

// In a network namespace of its own, where each launcher has its own /etc/hosts and /etc/gai.conf.
TEST_CASE("nodes connect however each resolves the master's name", "[.names]") {
  const ProcessResult probe =
      run_process({"sh", "-c",
                   "unshare -mn sh -c 'ip link set lo up && ip address add fd00::1 dev lo && mount "
                   "--bind /dev/null /etc/hosts && mount --bind /dev/null /etc/gai.conf'"});
  if (probe.exit_status != 0)
    skip(detail::text("no namespaces with IPv6 can be made: ", probe.err));
  const std::string both = "10.0.0.1 first\nfd00::1 first\n";
  using Case = std::array<std::string, 3>;
  const auto [own_entry, family, listeners] =
      GENERATE_COPY(Case{both, "", "10.0.0.1 [fd00::1]"}, Case{"10.0.0.1 first\n", "", "10.0.0.1"},
                    Case{"127.0.1.1 first\n", "", "0.0.0.0 [::]"}, Case{both, "ipv4", "10.0.0.1"},
                    Case{"127.0.1.1 first\n", "ipv6", "[::]"});
  const TemporaryDirectory directory;
  directory.write("hosts0", own_entry);
  directory.write("order0", "");
  directory.write("hosts1", both);
  directory.write("order1", "precedence ::ffff:0:0/96 100\n");
  directory.write("hosts2", both);
  directory.write("order2", "precedence ::/0 100\nprecedence ::ffff:0:0/96 1\n");
  directory.write("node", R"x(
      mount --bind hosts$1 /etc/hosts && mount --bind order$1 /etc/gai.conf || exit
      [ $1 = 0 ] || echo resolves $(getent ahosts first | head -n 1 | cut -d ' ' -f 1)
      exec "$FUNCOL" run -n 1 --nnodes 3 --node-rank $1 --master first:29500 sh rank)x");
  directory.write("rank", R"x(
      [ $RANK != 0 ] || echo listens $(ss -Hltn sport 29500 | awk '{print $4}' | sed s/:29500// | LC_ALL=C sort)
      exec "$MEMBER" 1)x");
  const ProcessResult result = run_process({"unshare", "-n", "sh", "-c", R"(
          ip link set lo up; ip address add 10.0.0.1 dev lo; ip address add fd00::1 dev lo nodad
          unshare -m sh node 1 & unshare -m sh node 2 & unshare -m sh node 0; wait)"},
                                           {.environment = {{"FUNCOL", FUNCOL_COMMAND},
                                                            {"MEMBER", JOB_MEMBER},
                                                            {"FUNCOL_JOB_SECRET", "s"},
                                                            {"FUNCOL_SOCKET_FAMILY", family}},
                                            .directory = directory.path()});
  INFO(result);
  CHECK(sorted_lines(result.out) == Strings{"100;101;102;", "100;101;102;", "100;101;102;",
                                            detail::text("listens ", listeners),
                                            "resolves 10.0.0.1", "resolves fd00::1"});
}

}  // namespace
}  // namespace funcol::test
