// The all-gather through the store, and what a rank says when rank 0's store goes away.
#include "bootstrap/store_all_gather.h"

#include <functional>
#include <future>
#include <optional>
#include <vector>

#include "base/status.h"
#include "wire.h"

namespace funcol::test {
namespace {

using detail::ValueOrError;

// Calls `body` with the all-gather of `rank`, on a new thread.
template <class Body>
auto start_rank(const std::function<std::shared_ptr<Store>()>& reach_store, int rank, int size,
                const Body& body) {
  return std::async(std::launch::async, [=] {
    const std::shared_ptr<Store> store = reach_store();
    detail::StoreAllGather peers(
        *store, {.prefix = "", .rank = rank, .size = size, .root_serves_store = true},
        detail::Deadline(kPatience));
    return body(peers);
  });
}

template <class Body>
auto start_rank_1_of_2(const ScriptedPort& port, absl::Duration reply_timeout, Body body) {
  const auto connect = [&port, reply_timeout] {
    return connect_tcp_store("127.0.0.1", port.number(), {.timeout = reply_timeout}).value();
  };
  return start_rank(connect, 1, 2, body);
}

TEST_CASE("every rank gets all entries in rank order, even entries that read as an error") {
  const int size = GENERATE(1, 2, 3, 8);
  const std::shared_ptr<Store> store = make_memory_store();
  std::string expected;
  std::vector<std::future<ValueOrError>> ranks;
  for (int rank = 0; rank < size; ++rank) {
    const std::string entry = detail::text("failed 14 on rank ", rank, ';');
    expected += entry;
    ranks.push_back(start_rank([&] { return store; }, rank, size,
                               [entry](auto& peers) { return peers.all_gather(entry); }));
  }
  for (auto& rank : ranks) CHECK(value_of(rank.get()) == expected);
}

TEST_CASE("a paused rank 0 is told from a dead rank 0 after the unique id has passed") {
  const bool dies = GENERATE(false, true);
  const ScriptedPort port;
  auto gathered = start_rank_1_of_2(port, dies ? kPatience : absl::Seconds(2),
                                    [](auto& peers) { return peers.all_gather("").status(); });
  std::optional<RawSocket> peer = port.greet_client();
  peer->expect(u8(4));
  if (dies) peer.reset();
  const absl::Status status = gathered.get();
  CAPTURE(status);
  CHECK((dies ? absl::IsUnavailable(status) : absl::IsDeadlineExceeded(status)));
  CHECK(
      contains(message_of(status), dies ? "rank 0 died or left during" : "rank 0 stopped during"));
}

TEST_CASE("a rank's own error is not blamed on a store that goes away, whatever the error says") {
  const ScriptedPort port;
  const absl::Status own = absl::UnavailableError("the server closed the connection");
  auto gathered = start_rank_1_of_2(port, kPatience,
                                    [&](auto& peers) { return peers.all_gather(own).status(); });
  port.greet_client().expect(u8(4) + blob("/rounds/1") + u64(1));
  CHECK(gathered.get() == own);
}

TEST_CASE("a rank's start-up ends without the store's word, which a paused rank 0 would owe") {
  const ScriptedPort port;
  auto finished = start_rank_1_of_2(port, kPatience,
                                    [](auto& peers) { return peers.finish(absl::OkStatus()); });
  const RawSocket peer = port.greet_client();
  peer.expect(u8(4) + blob("/rounds/1") + u64(1));
  peer.send(u64(1));
  peer.expect(u8(1) + blob("/1/1"));
  REQUIRE(finished.wait_for(absl::ToChronoSeconds(kPatience / 2)) == std::future_status::ready);
  REQUIRE_OK(finished.get());
}

}  // namespace
}  // namespace funcol::test
