// A program that has closed its standard streams goes on using their numbers.
#include <fcntl.h>
#include <unistd.h>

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
    for (const int stream : kStandardStreams) {
      // Libraries open descriptors of their own, so init leaves no number free for them.
      EXPECT((fcntl(stream, F_GETFD) >= 0) == before_init);
    }
    EXPECT(streams_lead_nowhere());
  });
  CHECK(child.passes());
}

}  // namespace
}  // namespace funcol::test
