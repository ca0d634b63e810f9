// A program that has closed its standard streams goes on using their numbers.
#include <fcntl.h>
#include <unistd.h>

#include <latch>
#include <string>

#include "forked_child.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

constexpr int kStandardStreams[] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};

// Whether using each stream fails, as it does when it is closed.
bool streams_lead_nowhere() {
  std::string bytes(1 << 16, 'x');
  return read(STDIN_FILENO, bytes.data(), 1) < 0 &&
         write(STDOUT_FILENO, bytes.data(), bytes.size()) < 0 &&
         write(STDERR_FILENO, bytes.data(), bytes.size()) < 0;
}

TEST_CASE("Closed standard streams reach no tensor") {
  const ForkedChild child([] {
    for (const int stream : kStandardStreams) close(stream);
    const Array array = pattern({5000}, 0);
    const Tensor x = owned(array);
    EXPECT(streams_lead_nowhere());
    expect_tensor(x, array);
  });
  CHECK(child.passes());
}

TEST_CASE("Standard streams that are closed before or after init reach no connection") {
  const bool before_init = GENERATE(true, false);
  const ForkedChild child([&] {
    if (before_init) {
      for (const int stream : kStandardStreams) close(stream);
    }
    const ProcessGroup alone = ok(init({.rank = 0, .size = 1}));
    if (!before_init) {
      for (const int stream : kStandardStreams) close(stream);
    }
    const TcpStoreServer server = ok(TcpStoreServer::listen());
    // Libraries open descriptors of their own, so no number is left free for them.
    for (const int stream : kStandardStreams) EXPECT(fcntl(stream, F_GETFD) >= 0);
    EXPECT(streams_lead_nowhere());
  });
  CHECK(child.passes());
}

#ifdef WITH_GLOO
TEST_CASE("A standard stream that is closed after init does not become a link between hosts") {
  const auto body = [](const ProcessGroup& world) {
    static std::latch closed(world.size());
    if (world.rank() == 0) {
      for (const int stream : kStandardStreams) close(stream);
    }
    closed.arrive_and_wait();
    expect_usable(world);
    EXPECT(streams_lead_nowhere());
    expect_usable(world);
    return absl::OkStatus();
  };
  CHECK(ForkedChild([&] { ok(run_ranks_as_threads(4, body, {.backend = "gloo"})); }).passes());
}
#endif

}  // namespace
}  // namespace funcol::test
