// Finding, losing and inheriting a TCP store.
#include <absl/time/clock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <optional>

#include "support/platform.h"
#include "wire.h"

namespace funcol::test {
namespace {

constexpr TcpStoreOptions kBriefly = {.timeout = absl::Milliseconds(100)};

void check_store_is_reached(std::string_view served, std::string_view asked) {
  CAPTURE(served, asked);
  const absl::StatusOr<TcpStoreServer> server = TcpStoreServer::listen({.host = served});
  REQUIRE_OK(server.status());
  const auto store = value_of(connect_tcp_store(asked, server->port(), {.timeout = kPatience}));
  CHECK(value_of(store->add("n", 2)) == 2);
}

TEST_CASE("a store is reached by name and by IPv4") {
  check_store_is_reached("localhost", "127.0.0.1");
  check_store_is_reached("127.0.0.1", "localhost");
}

TEST_CASE("a store is reached by IPv6, with or without brackets", "[.ipv6]") {
  skip_without_ipv6_loopback();
  check_store_is_reached("::1", "[::1]");
  check_store_is_reached("[::1]", "::1");
}

TEST_CASE("a server listens on no address but its own") {
  const int port = reserve_port();
  const auto server = value_of(TcpStoreServer::listen({"127.0.0.2", port}));
  REQUIRE_OK(connect_tcp_store("127.0.0.2", port, {.timeout = kPatience}).status());
  const absl::Status status = connect_tcp_store("127.0.0.1", port, kBriefly).status();
  CHECK(absl::IsDeadlineExceeded(status));
  CHECK(contains(message_of(status), "127.0.0.1:" + std::to_string(port)));
  CHECK(contains(message_of(status), "Connection refused"));
}

TEST_CASE("a bad host or port is refused at once") {
  CHECK(contains(message_of(connect_tcp_store("[::1", 1).status()), "cannot resolve \"[::1\""));
  CHECK(absl::IsInvalidArgument(connect_tcp_store("[::1", 1).status()));
  CHECK(absl::IsInvalidArgument(connect_tcp_store("", 1).status()));
  CHECK(absl::IsInvalidArgument(connect_tcp_store("127.0.0.1", 0).status()));
  CHECK(absl::IsInvalidArgument(TcpStoreServer::listen({.port = -1}).status()));
  CHECK(contains(message_of(TcpStoreServer::listen({.port = 65536}).status()), "port 65536"));
}

TEST_CASE("a busy port fails with its number") {
  const TcpStoreServer first = value_of(TcpStoreServer::listen());
  const std::string message = message_of(TcpStoreServer::listen({.port = first.port()}).status());
  CHECK(contains(message, "127.0.0.1:" + std::to_string(first.port())));
  CHECK(contains(message, "already in use"));
}

TEST_CASE("a client waits for a server that starts later") {
  const int port = reserve_port();
  auto client = std::async(std::launch::async, [&] {
    return connect_tcp_store("127.0.0.1", port, {.timeout = kPatience});
  });
  CHECK(client.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout);
  const TcpStoreServer server = value_of(TcpStoreServer::listen({.port = port}));
  REQUIRE_OK(value_of(client.get())->set("k", "v"));
}

TEST_CASE("a server's end fails its clients, who never join the next one on that port") {
  const int port = reserve_port();
  std::optional server = value_of(TcpStoreServer::listen({.port = port}));
  const std::shared_ptr<Store> store = client_of(*server);
  auto blocked = std::async(std::launch::async, [&] { return store->get("k", kPatience); });
  CHECK(blocked.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout);
  server.reset();
  CHECK(absl::IsUnavailable(blocked.get().status()));

  server = value_of(TcpStoreServer::listen({.port = port}));
  REQUIRE_OK(client_of(*server)->set("k", "another job's"));
  const absl::Status status = store->get("k", kPatience).status();
  CHECK(absl::IsUnavailable(status));
  CHECK(contains(message_of(status), "lost the store at 127.0.0.1:"));
}

TEST_CASE("writing to a server that has gone is an error and not a signal") {
  std::optional server = value_of(TcpStoreServer::listen());
  const std::shared_ptr<Store> store = client_of(*server);
  server.reset();
  CHECK(absl::IsUnavailable(store->set("k", std::string(8 << 20, 'v'))));
}

TEST_CASE("signals do not disturb a waiting client") {
  const TcpStoreServer server = value_of(TcpStoreServer::listen());
  const std::shared_ptr<Store> store = client_of(server);
  const auto previous = std::signal(SIGUSR1, [](int /*signal*/) {});
  auto setter = std::async(std::launch::async, [&store, waiter = pthread_self()] {
    for (int count = 0; count < 20; ++count) {
      pthread_kill(waiter, SIGUSR1);
      absl::SleepFor(absl::Milliseconds(2));
    }
    return store->set("k", "v");
  });
  CHECK(store->get("k", kPatience).value_or("failed") == "v");
  CHECK(setter.get().ok());
  std::signal(SIGUSR1, previous);
}

TEST_CASE("a forked child cannot use an inherited store, and destroying it harms nothing") {
  std::optional server = value_of(TcpStoreServer::listen());
  std::shared_ptr<Store> store = client_of(*server);
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    alarm(60);
    const bool refused = absl::IsFailedPrecondition(store->add("n", 100).status());
    store.reset();
    server.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  CHECK(value_of(store->add("n", 1)) == 1);
  CHECK(value_of(client_of(*server)->add("n", 1)) == 2);
}

TEST_CASE("a forked child does not keep a destroyed server's port or connections open") {
  const int port = reserve_port();
  std::optional server = value_of(TcpStoreServer::listen({.port = port}));
  const std::shared_ptr<Store> store = client_of(*server);
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    sleep(60);
    _exit(0);
  }
  server.reset();
  const absl::Status status = store->set("k", "v");
  CHECK(absl::IsUnavailable(status));
  CHECK_FALSE(contains(message_of(status), "timed out"));
  CHECK(TcpStoreServer::listen({.port = port}).ok());
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
}

}  // namespace
}  // namespace funcol::test
