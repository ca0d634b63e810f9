// Endpoints and their connections, on loopback, driven by the test's own thread.
#include "net/endpoint.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>
#include <filesystem>
#include <random>
#include <vector>

#include "net/addresses.h"
#include "net/message_stream.h"
#include "support/catch.h"
#include "support/checks.h"

namespace funcol::test {
namespace {

using detail::Deadline;
using detail::FileDescriptor;
using detail::net::Connection;
using detail::net::Endpoint;
using detail::net::Provider;
using Bytes = std::vector<std::byte>;

constexpr absl::Duration kLimit = absl::Seconds(30);

Provider tcp() {
  ok(detail::net::load_libfabric());
  return detail::net::tcp_provider(ok(detail::resolve("127.0.0.1", 0)).front());
}

// Ranks 0 and 1.
struct Pair {
  explicit Pair(const Provider& provider = tcp(), const std::string& second_key = "key")
      : first(ok(Endpoint::open(provider, {0, "key"}))),
        second(ok(Endpoint::open(provider, {1, second_key}))) {
    const std::string addresses =
        detail::net::pack_address(first->address()) + detail::net::pack_address(second->address());
    first->set_peers(addresses);
    second->set_peers(addresses);
  }

  // Sleeps with no tick, so that a descriptor missing from the wait fails the test.
  void drive_until(absl::FunctionRef<bool()> done) const {
    const Deadline deadline(kLimit);
    while (!done()) {
      EXPECT(!deadline.passed());
      std::vector<pollfd> awaited;
      const bool first_idle = first->prepare_to_wait(true, awaited);
      if (!second->prepare_to_wait(true, awaited) || !first_idle || done()) continue;
      EXPECT(poll(awaited.data(), awaited.size(), deadline.poll_milliseconds()) > 0);
    }
  }

  void pass(Connection& from, Connection& to, size_t length) const {
    Bytes sent(length);
    for (size_t at = 0; at < length; ++at) sent[at] = static_cast<std::byte>(at % 251);
    Bytes received(length + 1);
    from.send(sent.data(), std::ssize(sent));
    to.receive(received.data(), std::ssize(received));
    drive_until([&] { return from.flush() && to.unfinished_receives() == 0; });
    received.resize(to.last_received_bytes());
    EXPECT(received == sent);
  }

  void expect_working(uint64_t channel) const {
    const auto dialed = first->dial({1, channel});
    const auto accepted = second->expect({0, channel});
    for (const size_t length : {1, 5'000, 6'000'000}) {
      pass(*dialed, *accepted, length);
      pass(*accepted, *dialed, length);
    }
  }

  std::unique_ptr<Endpoint> first;
  std::unique_ptr<Endpoint> second;
};

std::vector<int> open_descriptors() {
  std::vector<int> numbers;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    numbers.push_back(std::stoi(entry.path().filename()));
  }
  return numbers;
}

int64_t count_surviving_exec() {
  return std::ranges::count_if(open_descriptors(), [](int fd) { return fcntl(fd, F_GETFD) == 0; });
}

TEST_CASE("Messages pass both ways over TCP") { CHECK_NOTHROW(Pair().expect_working(7)); }

// The provider "sockets" needs no hardware, and stands in for "verbs".
TEST_CASE("Messages pass with registered memory and the provider's wait objects, as under RDMA") {
  CHECK_NOTHROW(Pair({"sockets", /*rdma=*/true, tcp().address}).expect_working(7));
}

TEST_CASE("A peer with another secret is turned away before it can send") {
  const Pair pair(tcp(), "another key");
  const auto accepted = pair.second->expect({0, 1});
  const auto dialed = pair.first->dial({1, 1});
  Bytes received(1);
  const Bytes sent(1, std::byte{9});
  accepted->receive(received.data(), 1);
  dialed->send(sent.data(), 1);
  pair.drive_until([&] { return dialed->closed(); });
  CHECK(absl::IsPermissionDenied(dialed->error()));
  CHECK(!accepted->connected());
  CHECK(accepted->error().ok());
  CHECK(received == Bytes(1));
}

TEST_CASE("A proof holds for one direction of one connection") {
  const detail::net::Credentials zero(0, "key");
  const detail::net::Credentials one(1, "key");
  const std::string request = ok(zero.request({1, 5}));
  CHECK(request.size() <= 56);
  CHECK(one.check_request(request + std::string(12, '\0')) == detail::net::ConnectionKey{0, 5});
  CHECK(!detail::net::Credentials(2, "key").check_request(request));
  for (size_t at = 0; at < request.size(); ++at) {
    std::string changed = request;
    changed[at] = static_cast<char>(changed[at] ^ 1);
    CHECK(!one.check_request(changed));
    CHECK(!one.check_request(request.substr(0, at)));
  }
  CHECK(zero.check_answer({1, 5}, ok(one.answer({0, 5}))));
  CHECK(!zero.check_answer({1, 6}, ok(one.answer({0, 5}))));
  CHECK(!zero.check_answer({1, 5}, request.substr(request.size() - 32)));
}

TEST_CASE("A port at which nothing listens is told from a wrong secret") {
  Pair pair;
  pair.second = ok(Endpoint::open(tcp(), {1, "key"}));
  const auto dialed = pair.first->dial({1, 1});
  pair.drive_until([&] { return dialed->closed(); });
  CHECK(absl::IsNotFound(dialed->error()));
}

TEST_CASE("Stray connections harm nothing, and keep few descriptors") {
  const int64_t surviving_before = count_surviving_exec();
  const Pair pair;
  const size_t before = open_descriptors().size();
  std::mt19937 random(1);
  std::string noise(4096, '\0');
  // The provider's header of 32 bytes, for a request whose 200 bytes never come.
  std::string half_request(32, '\0');
  half_request[0] = 3;
  half_request[3] = static_cast<char>(200);

  std::vector<FileDescriptor> strays;
  for (int index = 0; index < 250; ++index) {
    for (char& byte : noise) byte = static_cast<char>(random());
    FileDescriptor stray = ok(detail::connect_to(pair.second->address(), Deadline(kLimit)));
    const std::array<std::string_view, 5> words = {"", "", "GET / HTTP/1.1\r\nHost: a\r\n\r\n",
                                                   noise, half_request};
    ok(detail::send_bytes(stray.get(), words[index % 5], Deadline(kLimit)));
    const linger reset{.l_onoff = 1, .l_linger = 0};
    if (index % 10 == 0) setsockopt(stray.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    if (index % 10 != 0) strays.push_back(std::move(stray));
  }
  CHECK_NOTHROW(pair.expect_working(1));
  CHECK(count_surviving_exec() == surviving_before);
  CHECK_NOTHROW(
      pair.drive_until([&] { return open_descriptors().size() <= before + strays.size() + 64; }));
  strays.clear();
  CHECK_NOTHROW(pair.drive_until([&] { return open_descriptors().size() == before; }));
}

TEST_CASE("What has been flushed arrives, though its sender does no more") {
  const Pair pair;
  const auto dialed = pair.first->dial({1, 1});
  const auto accepted = pair.second->expect({0, 1});
  pair.pass(*dialed, *accepted, 1);
  // Short messages until the socket is full, where the provider keeps some and calls them sent.
  const Bytes sent(1000, std::byte{1});
  int64_t messages = 0;
  for (; dialed->unfinished_sends() == 0; ++messages) {
    dialed->send(sent.data(), std::ssize(sent));
    pair.first->progress();
  }
  Bytes received(sent.size());
  const Deadline deadline(kLimit);
  for (bool flushed = false; messages > 0; --messages) {
    accepted->receive(received.data(), std::ssize(received));
    while (accepted->unfinished_receives() > 0 && !deadline.passed()) {
      if (!flushed) pair.first->progress();
      flushed = flushed || dialed->flush();
      pair.second->progress();
    }
  }
  CHECK(accepted->unfinished_receives() == 0);
}

TEST_CASE("A connection's last messages are read before its end") {
  const Pair pair;
  detail::net::MessageStream accepted(pair.second->expect({0, 1}));
  const std::vector<std::string> sent = {"a", "", std::string(20'000, 'b'), "c"};
  {
    detail::net::MessageStream dialed(pair.first->dial({1, 1}));
    for (const std::string& message : sent) dialed.send(message);
    pair.drive_until([&] { return dialed.flush(); });
  }
  std::vector<std::string> received;
  pair.drive_until([&] {
    accepted.take_received(received);
    return accepted.connection().closed();
  });
  CHECK(received == sent);
}

TEST_CASE("A connection for a channel that has ended is not kept") {
  const Pair pair;
  const size_t before = open_descriptors().size();
  {
    const auto dialed = pair.first->dial({1, 1});
    const Bytes sent(1);
    dialed->send(sent.data(), 1);
    pair.drive_until([&] { return dialed->flush(); });
  }
  pair.second->retire(1);
  CHECK(open_descriptors().size() == before);
}

}  // namespace
}  // namespace funcol::test
