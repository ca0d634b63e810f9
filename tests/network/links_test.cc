// One rank's Links on loopback, against a peer that the test's own thread plays.
#include "net/links.h"

#include <absl/time/clock.h>
#include <sys/socket.h>

#include <string>
#include <utility>
#include <vector>

#include "net/addresses.h"
#include "net/message_stream.h"
#include "support/catch.h"
#include "support/checks.h"

namespace funcol::test {
namespace {

// Rank 0, which tells a silent rank so.
class PartingRank final : private detail::net::Links::Listener {
 public:
  explicit PartingRank(std::unique_ptr<detail::net::Endpoint> endpoint)
      : links_({std::move(endpoint), absl::Seconds(1)}, *this) {
    ok(links_.start());
  }

 private:
  void on_message(int /*rank*/, std::string_view /*message*/) override {}
  void on_loss(int rank, detail::net::Loss loss, const absl::Status& /*error*/) override {
    if (loss == detail::net::Loss::kSilent) links_.send(rank, "given up");
  }
  std::string heartbeat() override { return "heartbeat"; }

  detail::net::Links links_;
};

TEST_CASE("A silent link carries a last message before it ends") {
  using detail::net::Endpoint;
  using detail::net::pack_address;
  ok(detail::net::load_libfabric());
  detail::SocketAddress deaf_address = ok(detail::resolve("127.0.0.1", 0)).front();
  const detail::net::Provider provider = detail::net::tcp_provider(deaf_address);
  // Rank 0 pings this port, which stops answering once its short queue is full.
  const detail::Listeners deaf = ok(detail::listen_on("127.0.0.1", 0));
  REQUIRE(listen(deaf.sockets.front().get(), 0) == 0);
  deaf_address.set_port(deaf.port);

  std::unique_ptr<Endpoint> own = ok(Endpoint::open(provider, {0, "key"}));
  const std::unique_ptr<Endpoint> peer = ok(Endpoint::open(provider, {1, "key"}));
  const std::string addresses = pack_address(own->address()) + pack_address(deaf_address);
  own->set_peers(addresses);
  peer->set_peers(addresses);
  const PartingRank rank(std::move(own));

  detail::net::MessageStream stream(peer->dial({.peer = 0}));
  stream.send("hello");
  std::vector<std::string> received;
  const detail::Deadline deadline(absl::Seconds(30));
  while (!stream.connection().closed() && !deadline.passed()) {
    absl::SleepFor(absl::Milliseconds(5));
    peer->progress_connections();
    stream.flush();
    stream.take_received(received);
  }
  CHECK(stream.connection().closed());
  REQUIRE_FALSE(received.empty());
  CHECK(received.back() == "given up");
}

}  // namespace
}  // namespace funcol::test
