// What a rank says when rank 0's store falls silent, as it does if rank 0 is paused.
#include <future>

#include "bootstrap/bootstrap.h"
#include "wire.h"

namespace funcol::test {
namespace {

TEST_CASE("a store that falls silent before the unique id is a late rank 0") {
  // The store has no job's name, or never gives the name.
  const std::string last_words = GENERATE(u8(1), u8(0) + u8(1));
  const ScriptedPort port;
  detail::Settings settings;
  settings.rank = 1;
  settings.size = 2;
  settings.timeout = absl::Seconds(2);
  settings.host = "127.0.0.1";
  settings.port = port.number();
  auto started = std::async(std::launch::async, [&] {
    return detail::Bootstrap::start(settings, nullptr, detail::Deadline(settings.timeout)).status();
  });
  const RawSocket peer = port.greet_client();
  peer.expect(u8(6) + u64(1) + blob("/funcol/job") + u8(12));
  peer.send(last_words);
  const absl::Status status = started.get();
  CAPTURE(status);
  CHECK(absl::IsDeadlineExceeded(status));
  CHECK(contains(message_of(status), "rank 0 did not arrive: lost the store"));
}

}  // namespace
}  // namespace funcol::test
