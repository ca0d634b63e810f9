// A store with a secret, and clients with and without it.
#include "store/secret.h"

#include <absl/strings/escaping.h>

#include <future>

#include "wire.h"

namespace funcol::test {
namespace {

constexpr std::string_view kSecret = "correct horse battery staple";

absl::StatusOr<std::shared_ptr<Store>> connect_with(int port, std::string_view secret) {
  return connect_tcp_store("127.0.0.1", port, {.timeout = kPatience, .secret = secret});
}

// Gives the server's challenge.
std::string ask_for_challenge(const RawSocket& client) {
  client.exchange(validate() + u8(13) + u32(7), "SET1");
  return client.receive(32);
}

TEST_CASE("a store beyond loopback needs a secret") {
  const absl::Status status =
      TcpStoreServer::listen({.host = GENERATE("0.0.0.0", "::", "192.0.2.1")}).status();
  CHECK(absl::IsInvalidArgument(status));
  CHECK(contains(message_of(status), "set FUNCOL_JOB_SECRET"));
}

TEST_CASE("a wrong or missing secret is refused at once, and the others go on") {
  const TcpStoreServer server = value_of(TcpStoreServer::listen({.secret = kSecret}));
  const std::shared_ptr<Store> member = value_of(connect_with(server.port(), kSecret));
  auto waiting = std::async(std::launch::async, [&] { return member->get("k", kPatience); });
  for (const std::string_view secret : {"", "correct horse", "correct horse battery staple "}) {
    const absl::Status status = connect_with(server.port(), secret).status();
    CHECK(absl::IsPermissionDenied(status));
    CHECK(contains(message_of(status), "FUNCOL_JOB_SECRET"));
    CHECK_FALSE(contains(message_of(status), "horse"));
  }
  REQUIRE_OK(member->set("k", "v"));
  CHECK(value_of(waiting.get()) == "v");
}

TEST_CASE("without the secret nothing is read or written") {
  const TcpStoreServer server = value_of(TcpStoreServer::listen({.secret = kSecret}));
  const std::shared_ptr<Store> member = value_of(connect_with(server.port(), kSecret));
  REQUIRE_OK(member->set("k", "v"));
  const std::string requests = u8(3) + blob("/k") + u8(1) + blob("/k") + blob(std::string(64, 'x'));

  const RawSocket hasty(server);
  hasty.send(validate() + requests);
  CHECK(hasty.receive(1).empty());

  const RawSocket challenged(server);
  ask_for_challenge(challenged);
  challenged.send(requests);
  CHECK(challenged.receive(2) == u8(0));
  CHECK(value_of(member->get("k", kPatience)) == "v");
}

TEST_CASE("a proof is good for one connection only") {
  using detail::store::Prover;
  const TcpStoreServer server = value_of(TcpStoreServer::listen({.secret = kSecret}));
  const std::string own(32, 'c');
  const RawSocket first(server);
  const std::string challenges = ask_for_challenge(first) + own;
  const std::string answer = own + value_of(make_proof(Prover::kClient, kSecret, challenges));
  first.exchange(answer + u8(13) + u32(9),
                 u8(1) + value_of(make_proof(Prover::kServer, kSecret, challenges)) + u32(9));

  const RawSocket second(server);
  ask_for_challenge(second);
  second.send(answer);
  CHECK(second.receive(2) == u8(0));
}

TEST_CASE("a proof is the HMAC-SHA-256 that Python's hmac gives") {
  const std::string proof =
      value_of(make_proof(detail::store::Prover::kClient, "key", std::string(64, 'c')));
  CHECK(absl::BytesToHexString(proof) ==
        "685f87b78c6687a1e6f02fb7d3d64b17178b471c5869148d41be917e38f3710b");
}

TEST_CASE("a client refuses a server that only sends its proof back") {
  const detail::Listeners listeners = value_of(detail::listen_on("127.0.0.1", 0));
  auto client = std::async(std::launch::async, connect_with, listeners.port, kSecret);
  const int listener = listeners.sockets.front().get();
  REQUIRE_OK(detail::wait_for_descriptor(listener, POLLIN, detail::Deadline(kPatience)));
  const RawSocket peer{detail::FileDescriptor(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK))};
  peer.receive(10);
  peer.send("SET1" + std::string(32, 's'));
  const std::string answer = peer.receive(64);
  CHECK_FALSE(contains(answer, "horse"));
  peer.send(u8(1) + answer.substr(32));
  const absl::Status status = client.get().status();
  CHECK(absl::IsPermissionDenied(status));
  CHECK(contains(message_of(status), "could not prove"));
}

TEST_CASE("a client with a secret uses its own user's store that has none") {
  const TcpStoreServer server = value_of(TcpStoreServer::listen());
  CHECK(value_of(value_of(connect_with(server.port(), kSecret))->add("n", 2)) == 2);
}

}  // namespace
}  // namespace funcol::test
