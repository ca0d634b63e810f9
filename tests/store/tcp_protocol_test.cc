// The bytes on the wire, from both ends.
#include <future>

#include "store/service.h"
#include "wire.h"

namespace funcol::test {
namespace {

std::string ping() { return u8(13) + u32(0xF00DF00D); }
std::string pong() { return u32(0xF00DF00D); }

TEST_CASE("the server answers each of the fourteen requests as PyTorch's does") {
  const TcpStoreServer server = value_of(TcpStoreServer::listen());
  const RawSocket client(server);
  client.exchange(validate() + ping(), pong());
  client.exchange(u8(1) + blob("a") + blob("1") + u8(3) + blob("a"), blob("1"));
  client.exchange(u8(3) + blob("absent"), blob(""));
  client.exchange(u8(4) + blob("a") + u64(-3), u64(-2));

  client.exchange(u8(2) + blob("c") + blob("x") + blob("y"), blob("x"));
  client.exchange(u8(5) + u64(2) + blob("a") + blob("c"), u8(1));
  client.exchange(u8(2) + blob("c") + blob("") + blob("first"), blob("first"));
  client.exchange(u8(2) + blob("c") + blob("wrong") + blob("second"), blob("first"));
  client.exchange(u8(2) + blob("c") + blob("first") + blob("third"), blob("third"));
  client.exchange(u8(5) + u64(2) + blob("a") + blob("c"), u8(0));
  client.exchange(u8(6) + u64(2) + blob("a") + blob("c"), u8(0));

  client.send(u8(9) + blob("c") + blob("+") + u8(9) + blob("new") + blob("n"));
  client.send(u8(11) + u64(2) + blob("m") + blob("M") + blob("a") + blob("A"));
  client.exchange(u8(10) + u64(4) + blob("c") + blob("new") + blob("m") + blob("a"),
                  blob("third+") + blob("n") + blob("M") + blob("A"));
  client.exchange(u8(7), u64(4));
  client.exchange(u8(8) + blob("a") + u8(8) + blob("a") + u8(7), u64(1) + u64(0) + u64(3));
  client.exchange(u8(12), u8(1));
}

TEST_CASE("a wait is answered once all its keys exist, and never after it is cancelled") {
  const TcpStoreServer server = value_of(TcpStoreServer::listen());
  const std::shared_ptr<Store> writer = client_of(server);
  const RawSocket waiter(server);
  waiter.exchange(validate() + u8(6) + u64(3) + blob("/a") + blob("/b") + blob("/a") + ping(),
                  pong());
  REQUIRE_OK(writer->set("a", "1"));
  waiter.exchange(ping(), pong());
  REQUIRE_OK(writer->set("b", "2"));
  waiter.expect(u8(0));

  waiter.exchange(u8(6) + u64(1) + blob("/c") + u8(12), u8(1));
  RawSocket(server).exchange(validate() + u8(6) + u64(1) + blob("/c") + ping(), pong());
  REQUIRE_OK(writer->set("c", "3"));
  waiter.exchange(ping(), pong());
}

TEST_CASE("the server drops a malformed client and serves the rest") {
  const TcpStoreServer server = value_of(TcpStoreServer::listen());
  const std::shared_ptr<Store> good = client_of(server);
  REQUIRE_OK(good->set("big", std::string(8 << 20, 'v')));
  const std::string big = blob("/big");
  const std::string wait = u8(6) + u64(1) + blob("absent");
  const std::vector<std::string> streams = {
      "GET / HTTP/1.1\r\n\r\n",
      ping(),
      u8(1) + blob("early") + u64(8 << 20),
      u8(0) + u32(1),
      validate() + u8(14),
      validate() + u8(3) + u64(uint64_t{1} << 62),
      validate() + u8(6) + u64(uint64_t{1} << 40),
      validate() + wait + wait,
      validate() + u8(4) + big + u64(1),
      validate() + u8(9) + big + blob("v"),
      validate() + u8(10) + u64(5) + big + big + big + big + big,
  };
  for (size_t index = 0; index < streams.size(); ++index) {
    CAPTURE(index);
    const RawSocket bad(server);
    bad.send(streams[index]);
    CHECK(bad.receive(1).empty());
    CHECK(value_of(good->add("served", 1)) == static_cast<int64_t>(index) + 1);
  }
}

TEST_CASE("clients that stop in mid-request or read no replies hold up nobody") {
  const TcpStoreServer server = value_of(TcpStoreServer::listen());
  const std::shared_ptr<Store> good = client_of(server);
  REQUIRE_OK(good->set("big", std::string(8 << 20, 'v')));
  const RawSocket truncated(server);
  truncated.send(validate() + u8(1) + blob("/half") + u64(10) + "12345");
  const RawSocket deaf(server);
  std::string requests = validate();
  for (int count = 0; count < 1000; ++count) requests += u8(3) + blob("/big");
  deaf.exchange(requests + u8(1) + blob("/after") + blob(""), u64(8 << 20));

  CHECK(absl::IsDeadlineExceeded(good->get("after", absl::Milliseconds(20)).status()));
  CHECK(absl::IsDeadlineExceeded(good->get("half", absl::ZeroDuration()).status()));
  truncated.send("67890");
  CHECK(value_of(good->get("half", kPatience)) == "1234567890");
}

TEST_CASE("silent connections are few and short-lived, and idle clients are left alone") {
  const TcpStoreServer server = value_of(TcpStoreServer::listen());
  const std::shared_ptr<Store> idle = client_of(server);
  const detail::Deadline time_limit(absl::Seconds(5));
  std::vector<RawSocket> silent;
  silent.reserve(200);
  for (int count = 0; count < 200; ++count) silent.emplace_back(server);
  CHECK(value_of(client_of(server)->add("n", 1)) == 1);
  CHECK(silent[135].receive(1).empty());
  CHECK_FALSE(time_limit.passed());
  silent.back().send(validate().substr(0, 3));
  CHECK(value_of(idle->add("n", 1)) == 2);
  detail::advance_clock(absl::Seconds(5));
  // The request wakes the server, which then reads the clock.
  CHECK(value_of(idle->add("n", 1)) == 3);
  CHECK(silent.back().receive(1).empty());
  CHECK(value_of(idle->add("n", 1)) == 4);
}

TEST_CASE("a client that floods the server with requests does not starve another") {
  const TcpStoreServer server = value_of(TcpStoreServer::listen());
  const RawSocket flooder(server);
  flooder.send(validate());
  std::string requests;
  for (int count = 0; count < 1000; ++count) requests += u8(1) + blob("/noise") + blob("");
  auto served = std::async(std::launch::async, [store = client_of(server)] {
    return store->get("noise", kPatience).ok() && store->set("k", "v").ok();
  });
  while (served.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    flooder.send(requests);
  }
  CHECK(served.get());
}

TEST_CASE("a full store takes more once something is erased") {
  using detail::store::Code;
  detail::store::Service service([](auto /*client*/, auto /*bytes*/) {}, /*capacity_bytes=*/1000);
  const std::string value(600, 'v');
  REQUIRE_OK(service.serve(1, {.code = Code::kValidate, .number = 0x3C85F7CE}));
  REQUIRE_OK(service.serve(1, {Code::kSet, {"a", value}}));
  REQUIRE_OK(service.serve(1, {Code::kSet, {"a", value}}));
  CHECK(absl::IsResourceExhausted(service.serve(1, {Code::kSet, {"b", value}})));
  REQUIRE_OK(service.serve(1, {Code::kDelete, {"a"}}));
  REQUIRE_OK(service.serve(1, {Code::kSet, {"b", value}}));
}

// A scripted port with a client on its way.
class ScriptedServer : public ScriptedPort {
 public:
  absl::StatusOr<std::shared_ptr<Store>> client() { return client_.get(); }

 private:
  std::future<absl::StatusOr<std::shared_ptr<Store>>> client_ = std::async(
      std::launch::async,
      [port = number()] { return connect_tcp_store("127.0.0.1", port, {.timeout = kPatience}); });
};

TEST_CASE("the client does without PING once a server has hung up on it, as PyTorch 2.4's does") {
  ScriptedServer server;
  server.accept_client();
  const std::string checked_key = u64(1) + blob("/funcol/job");
  const RawSocket peer = server.accept_client(5);
  peer.expect(checked_key);
  peer.send(u8(1));
  const std::shared_ptr<Store> store = value_of(server.client());

  auto first = std::async(std::launch::async, [&] { return store->set("k", "v"); });
  peer.expect(u8(1) + blob("/k") + blob("v") + u8(5) + checked_key);
  // The first connection is busy, so this call opens another.
  auto second = std::async(std::launch::async, [&] { return store->add("n", 2); });
  const RawSocket second_peer = server.accept_client(5);
  second_peer.expect(checked_key);
  second_peer.exchange(u8(1), u8(4) + blob("/n") + u64(2));
  second_peer.send(u64(2));
  CHECK(value_of(second.get()) == 2);
  CHECK(first.wait_for(std::chrono::seconds(0)) == std::future_status::timeout);
  peer.send(u8(1));
  REQUIRE_OK(first.get());
}

TEST_CASE("the client goes back to PING if a server hangs up on both greetings") {
  ScriptedServer server;
  server.accept_client();
  server.accept_client(5);
  const RawSocket peer = server.greet_client();
  REQUIRE_OK(server.client().status());
}

TEST_CASE("the client takes a key that arrives while it cancels its wait") {
  ScriptedServer server;
  const RawSocket peer = server.greet_client();
  const std::shared_ptr<Store> store = value_of(server.client());
  auto value =
      std::async(std::launch::async, [&] { return store->get("k", absl::ZeroDuration()); });
  peer.expect(u8(6) + u64(1) + blob("/k") + u8(12));
  peer.exchange(u8(0) + u8(1), u8(3) + blob("/k"));
  peer.send(blob("v"));
  CHECK(value_of(value.get()) == "v");
}

TEST_CASE("the client does not take a key erased under it for an empty value") {
  ScriptedServer server;
  const RawSocket peer = server.greet_client();
  const std::shared_ptr<Store> store = value_of(server.client());
  auto value = std::async(std::launch::async, [&] { return store->get("k", kPatience); });
  const std::string wait = u8(6) + u64(1) + blob("/k");
  peer.expect(wait);
  peer.exchange(u8(0), u8(3) + blob("/k"));
  peer.exchange(blob(""), u8(5) + u64(1) + blob("/k"));
  peer.exchange(u8(1), wait);
  peer.send(u8(0) + blob("again"));
  CHECK(value_of(value.get()) == "again");
}

TEST_CASE("the client refuses a reply too large to be a value") {
  ScriptedServer server;
  const RawSocket peer = server.greet_client();
  const std::shared_ptr<Store> store = value_of(server.client());
  peer.send(u8(0) + u64(uint64_t{1} << 50));
  CHECK(contains(message_of(store->get("k", kPatience).status()), "does not follow"));
}

TEST_CASE("a get times out even if the server has stalled") {
  ScriptedServer server;
  const RawSocket peer = server.greet_client();
  const std::shared_ptr<Store> store = value_of(server.client());
  CHECK(absl::IsDeadlineExceeded(store->get("k", absl::Milliseconds(1)).status()));
}

TEST_CASE("the client says so when what answers is not a store") {
  ScriptedServer server;
  const RawSocket peer = server.accept_client();
  peer.send("HTTP/1.1 400 Bad Request\r\n");
  const absl::Status status = server.client().status();
  CHECK(absl::IsFailedPrecondition(status));
  CHECK(contains(message_of(status), "does not follow the store's protocol"));
}

}  // namespace
}  // namespace funcol::test
