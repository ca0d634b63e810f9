// What a rank says when rank 0's store falls silent, as it does if rank 0 is paused.
#include <future>

#include "bootstrap/invitation_post.h"
#include "wire.h"

namespace funcol::test {
namespace {

TEST_CASE("a store that falls silent before the invitation is a late rank 0") {
  // The store has no job's name, or has one that it never gives.
  const std::string last_words = GENERATE(u8(1), u8(0) + u8(1));
  const ScriptedPort port;
  detail::Settings settings;
  settings.rank = 1;
  settings.size = 2;
  settings.timeout = absl::Seconds(2);
  settings.host = "127.0.0.1";
  settings.port = port.number();
  auto post =
      value_of(detail::InvitationPost::open(settings, nullptr, detail::Deadline(settings.timeout)));
  auto passed = std::async(std::launch::async, [&] { return post.pass("").status(); });
  const RawSocket peer = port.greet_client();
  peer.expect(u8(6) + u64(1) + blob("/funcol/job") + u8(12));
  peer.send(last_words);
  const absl::Status status = passed.get();
  CAPTURE(status);
  CHECK(absl::IsDeadlineExceeded(status));
  CHECK(contains(message_of(status), "rank 0 did not arrive: lost the store"));
}

}  // namespace
}  // namespace funcol::test
