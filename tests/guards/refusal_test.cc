// Whom the store and the local socket turn away, while they serve the real ranks.
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <future>
#include <iostream>

#include "base/local_socket.h"
#include "base/status.h"
#include "guarded_job.h"
#include "store/socket_owners.h"
#include "store/wire.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/platform.h"

namespace funcol::test {
namespace {

using detail::Deadline;
using detail::FileDescriptor;
using detail::text;
using enum StoreServer;

// Lets ranks that play "two-worlds" make their second, which a stranger must not have disturbed.
void require_job_unharmed(const std::vector<RankProcess>& ranks) {
  for (const RankProcess& rank : ranks) rank->send_signal(SIGUSR1);
  for (const RankProcess& rank : ranks) REQUIRE(outcome_of(rank) == "OK");
}

TEST_CASE("Another job's ranks are refused, though they come before the real one") {
  const GuardedJob plain(2, kRankZero);
  std::vector<RankProcess> ranks;
  ranks.push_back(plain.start(0, {"two-worlds"}));
  const GuardedJob named(2, kRankZero, {{"FUNCOL_JOB_ID", "a"}});
  std::vector<RankProcess> named_ranks;
  named_ranks.push_back(named.start(0, {"two-worlds"}));

  const std::pair<RankProcess, std::string> strangers[] = {
      {plain.start(1, {"reduce"}, {{"WORLD_SIZE", "3"}}),
       R"(it has WORLD_SIZE="2" and no FUNCOL_JOB_ID, and rank 1 has WORLD_SIZE="3")"},
      {plain.start(1, {"reduce"}, {{"FUNCOL_JOB_ID", "b"}}), R"(rank 1 has FUNCOL_JOB_ID="b")"},
      {named.start(1, {"reduce"}, {{"FUNCOL_JOB_ID", "b"}}), R"(it has FUNCOL_JOB_ID="a")"},
      {named.start(1, {"reduce"}, {{"FUNCOL_JOB_ID", ""}}), "and no FUNCOL_JOB_ID;"}};
  for (const auto& [stranger, reason] : strangers) {
    require_parts(outcome_of(stranger), {"FAILED_PRECONDITION", "belongs to another job", reason});
  }
  require_parts(outcome_of(named.start(0, {"reduce"}, {{"FUNCOL_JOB_ID", "b"}})),
                {text(named.port()), "already in use"});

  ranks.push_back(plain.start(1, {"two-worlds"}));
  named_ranks.push_back(named.start(1, {"two-worlds"}));
  require_job_unharmed(ranks);
  require_job_unharmed(named_ranks);
}

TEST_CASE("The store of funcol run is its own job's from the start") {
  const Subprocess launcher({FUNCOL_COMMAND, "run", "-n", "2", "--", "sh", "-c",
                             "[ $RANK = 1 ] || echo $MASTER_PORT $FUNCOL_JOB_ID; exec sleep 60"},
                            {.environment = {{"FUNCOL_JOB_ID", "outer"}}});
  REQUIRE(launcher.wait_for_output("\n"));
  const std::vector<std::string> words = absl::StrSplit(launcher.out(), absl::ByAnyChar(" \n"));
  const GuardedJob job(2, kRankZero,
                       {{"MASTER_PORT", words[0]},
                        {"FUNCOL_LAUNCHER_STORE", text("127.0.0.1:", words[0])},
                        {"FUNCOL_JOB_ID", words[1]}});
  const RankProcess strangers[] = {job.start(0, {"reduce"}, {{"FUNCOL_JOB_ID", "outer"}}),
                                   job.start(1, {"reduce"}, {{"FUNCOL_JOB_ID", ""}})};
  for (const RankProcess& stranger : strangers) {
    require_parts(outcome_of(stranger), {"belongs to another job"});
  }
  require_job_unharmed(job.start_all("two-worlds"));
}

TEST_CASE("Jobs with ids of their own share a store that names no job, as torchrun's does") {
  const std::string variable = GENERATE("FUNCOL_JOB_ID", "TORCHELASTIC_RUN_ID");
  const GuardedJob job(2, kLauncher,
                       {{"FUNCOL_LAUNCHER_STORE", ""}, {"TORCHELASTIC_USE_AGENT_STORE", "True"}});
  const RankProcess a0 = job.start(0, {"abort"}, {{variable, "a"}});
  const RankProcess b1 = job.start(1, {"reduce"}, {{variable, "b"}});
  const RankProcess b0 = job.start(0, {"reduce"}, {{variable, "b"}});
  CHECK(outcome_of(b0) == "OK");
  CHECK(outcome_of(b1) == "OK");
  const RankProcess a1 = job.start(1, {"abort"}, {{variable, "a"}});
  require_parts(outcome_of(a0), {"rank 1 aborted"});
}

TEST_CASE("A second process with a running one's rank is refused, but not one that follows it") {
  const StoreServer server = GENERATE(kRankZero, kLauncher);
  const GuardedJob job(2, server);
  const auto ranks = job.start_all("two-worlds");
  for (const RankProcess& rank : ranks) REQUIRE(rank->wait_for_output("paused"));
  for (const int rank : {1, 1, server == kLauncher ? 0 : 1}) {
    require_parts(outcome_of(job.start(rank)),
                  {text("rank ", rank, " is taken by process ", ranks[rank]->pid())});
  }
  require_job_unharmed(ranks);
  require_job_unharmed(job.start_all("two-worlds"));
}

TEST_CASE("Ranks of one job that disagree on its size all fail, and are told both sizes") {
  const GuardedJob job(2, kRankZero, {{"FUNCOL_JOB_ID", "a"}});
  const RankProcess ranks[] = {job.start(1, {"reduce"}, {{"WORLD_SIZE", "3"}}), job.start(0)};
  for (const RankProcess& rank : ranks) {
    require_parts(outcome_of(rank), {"rank 0 has 2 and rank 1 has 3"});
  }
}

// Ranks 0 and 1 as threads, where the test sees the unique id and may change the id on its way.
class TappedJob {
 public:
  TappedJob() : rank_zero_(start(0, zero_store_)) {
    words = absl::StrSplit(ok(zero_store_->get(key_, kPatience)), ' ');
    REQUIRE(words.size() == 4);
  }

  std::string socket_name() const { return text("funcol-", words[1]); }

  std::future<absl::Status> start_client() const {
    const std::shared_ptr<Store> store = make_memory_store();
    ok(store->set(key_, absl::StrJoin(words, " ")));
    return start(1, store);
  }

  absl::Status rank_zero_outcome() { return rank_zero_.get(); }

  void require_unharmed() {
    REQUIRE_OK(start_client().get());
    REQUIRE_OK(rank_zero_outcome());
  }

  // The version, the socket, the secret and the layout.
  std::vector<std::string> words;

 private:
  static std::future<absl::Status> start(int rank, const std::shared_ptr<Store>& store) {
    return std::async(std::launch::async, [rank, store]() -> absl::Status {
      FUNCOL_ASSIGN_OR_RETURN(
          const ProcessGroup world,
          init({.rank = rank, .size = 2, .store = store, .timeout = kPatience, .backend = "shm"}));
      expect_usable(world);
      return absl::OkStatus();
    });
  }

  const std::string key_ = "funcol///invitation/1";
  std::shared_ptr<Store> zero_store_ = make_memory_store();
  std::future<absl::Status> rank_zero_;
};

// With no check of who listens.
FileDescriptor connect_locally(const std::string& name) {
  FileDescriptor link(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const size_t length = offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, 100);
  EXPECT(connect(link.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0);
  return link;
}

// Rank 1 of 2, with a minute to spare and no failure to report.
std::string hello_with(const std::string& secret) {
  return u64(std::stoull(secret)) + u64(60000) + u32(1) + u32(2) + std::string(1024, '\0');
}

// Sends one message, with copies of a descriptor, and gives all that comes back before the hang-up.
std::string answer_to(const FileDescriptor& link, std::string message, size_t descriptors) {
  iovec payload{message.data(), message.size()};
  std::vector<char> control(CMSG_SPACE(descriptors * sizeof(int)));
  msghdr header{};
  header.msg_iov = &payload;
  header.msg_iovlen = 1;
  if (descriptors > 0) {
    header.msg_control = control.data();
    header.msg_controllen = control.size();
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(descriptors * sizeof(int));
    const std::vector<int> copies(descriptors, STDIN_FILENO);
    std::memcpy(CMSG_DATA(rights), copies.data(), descriptors * sizeof(int));
  }
  EXPECT(sendmsg(link.get(), &header, MSG_NOSIGNAL) >= 0 || errno == EPIPE || errno == ECONNRESET);
  std::string answer;
  for (char bytes[2048];;) {
    ok(detail::wait_for_descriptor(link.get(), POLLIN, Deadline(kPatience)));
    const ssize_t received = ::recv(link.get(), bytes, sizeof bytes, 0);
    if (received <= 0) return answer;
    answer.append(bytes, received);
  }
}

TEST_CASE("The local socket refuses a wrong secret, and a message that is too short or too long") {
  TappedJob job;
  const std::string hello = hello_with(job.words[2]);
  const std::pair<std::string, size_t> messages[] = {{hello_with("1"), 1},
                                                     {hello_with("1"), 253},
                                                     {hello, 0},
                                                     {hello, 2},
                                                     {"", 0},
                                                     {hello.substr(0, 24), 1},
                                                     {hello + "x", 253},
                                                     {hello + std::string(100000, 'x'), 1}};
  for (const auto& [message, descriptors] : messages) {
    CAPTURE(message.size(), descriptors);
    CHECK(contains(answer_to(connect_locally(job.socket_name()), message, descriptors),
                   "rank 0 did not invite this process"));
  }
  job.require_unharmed();
}

TEST_CASE("The local socket keeps only so many silent connections, and still takes the real rank") {
  TappedJob job;
  std::vector<FileDescriptor> silent(200);
  for (FileDescriptor& link : silent) link = connect_locally(job.socket_name());
  REQUIRE_OK(detail::wait_for_descriptor(silent[135].get(), POLLRDHUP, Deadline(kPatience)));
  job.require_unharmed();
}

TEST_CASE("A rank that is sent away from a full socket comes again, and refuses a short reply") {
  TappedJob job;
  const std::string real_socket = std::exchange(job.words[1], text(getpid()));
  const FileDescriptor listener = ok(detail::listen_local(job.socket_name()));
  std::future<absl::Status> client = job.start_client();
  const std::string come_again =
      u64(0) + u32(static_cast<uint32_t>(absl::StatusCode::kAborted)) + std::string(1020, '\0');
  for (const std::string& reply : {come_again, u64(0)}) {
    REQUIRE_OK(detail::wait_for_descriptor(listener.get(), POLLIN, Deadline(kPatience)));
    const FileDescriptor link = ok(detail::accept_local(listener.get()));
    ok(detail::send_packet(link.get(), reply.data(), reply.size(), {}, Deadline(kPatience)));
  }
  CHECK(contains(message_of(client.get()), "a message has the wrong length"));
  job.words[1] = real_socket;
  job.require_unharmed();
}

TEST_CASE("A rank with another protocol or build is refused, and rank 0 is told at once") {
  TappedJob job;
  const bool by_version = GENERATE(true, false);
  job.words[by_version ? 0 : 3] = "999";
  for (const absl::Status& status : {job.start_client().get(), job.rank_zero_outcome()}) {
    require_parts(text(status), {"FAILED_PRECONDITION", "rank 1", "another build of funcol",
                                 by_version ? "protocol 999" : "layout 999"});
  }
}

TEST_CASE("A unique id that cannot be read is refused") {
  TappedJob job;
  const std::vector<std::string> words = job.words;
  for (const char* garbage : {"", "2 17", "failed", "failed 0 for no reason"}) {
    job.words = {garbage};
    CHECK(contains(message_of(job.start_client().get()), "holds no unique id"));
  }
  job.words = words;
  job.require_unharmed();
}

TEST_CASE("A rank 0 whose socket is out of reach is said to have gone or to be elsewhere") {
  TappedJob job;
  const std::string real_socket = std::exchange(job.words[1], text(getpid()));
  require_parts(text(job.start_client().get()), {"UNAVAILABLE", "on another host"});
  job.words[1] = real_socket;
  job.require_unharmed();
}

constexpr uid_t kOtherUser = 65534;

void skip_unless_root() {
  if (geteuid() != 0) skip("only root can become another user");
}

// Runs the checks in `body` in a child of another user, which only root can make.
void check_as_other_user(absl::FunctionRef<void()> body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      EXPECT(setuid(kOtherUser) == 0);
      body();
    } catch (const std::exception& failure) {
      std::cerr << failure.what() << '\n';
      _exit(1);
    }
    _exit(0);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

TEST_CASE("The local socket and its clients refuse another user, even with the secret", "[.root]") {
  skip_unless_root();
  TappedJob job;
  check_as_other_user([&] {
    EXPECT(answer_to(connect_locally(job.socket_name()), hello_with(job.words[2]), 1).empty());
    expect_error(detail::connect_local(job.socket_name(), Deadline(kPatience)),
                 absl::StatusCode::kPermissionDenied, {"another user"});
  });
  job.require_unharmed();
}

// The kernel shows it as root's, which would let anybody write to root's store and hang up.
TEST_CASE("A connection that has been closed has no owner") {
  namespace store = detail::store;
  const detail::Listeners listeners = ok(detail::listen_on("127.0.0.1", 0));
  const detail::SocketAddress address = ok(detail::resolve("127.0.0.1", listeners.port)).front();
  FileDescriptor client = ok(detail::connect_to(address, Deadline(kPatience)));
  const detail::SocketEnds ends = detail::SocketEnds::of(client.get()).value();
  const store::SocketOwners owners = ok(store::SocketOwners::open());
  CHECK((owners.of_connection(ends.own, ends.peer) == geteuid()));
  client = {};
  CHECK_FALSE(owners.of_connection(ends.own, ends.peer).has_value());
}

void check_store_refuses_another_user(const std::string& host) {
  skip_unless_root();
  const absl::StatusOr<TcpStoreServer> server = TcpStoreServer::listen({.host = host});
  REQUIRE_OK(server.status());
  const auto address = ok(detail::resolve(host, server->port())).front();
  check_as_other_user([&] {
    expect_error(connect_tcp_store(host, server->port(), {.timeout = kPatience}),
                 absl::StatusCode::kPermissionDenied, {"belongs to user 0", text(kOtherUser)});
    const std::string requests = validate() + u8(4) + blob("/n") + u64(100);
    const auto send_requests = [&] {
      FileDescriptor link = ok(detail::connect_to(address, Deadline(kPatience)));
      ::send(link.get(), requests.data(), requests.size(), MSG_NOSIGNAL);
      return link;
    };
    // Some of these hang up before the server has looked at them.
    for (int count = 0; count < 200; ++count) send_requests();
    EXPECT(answer_to(send_requests(), "", 0).empty());
  });
  CHECK(ok(ok(connect_tcp_store(host, server->port(), {.timeout = kPatience}))->add("n", 1)) == 1);
}

TEST_CASE("The store and its clients refuse another user", "[.root]") {
  check_store_refuses_another_user(GENERATE("127.0.0.1", "127.0.0.2"));
}

TEST_CASE("The store and its clients refuse another user over IPv6", "[.ipv6]") {
  skip_without_ipv6_loopback();
  check_store_refuses_another_user("::1");
}

}  // namespace
}  // namespace funcol::test
