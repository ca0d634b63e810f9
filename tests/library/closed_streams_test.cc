// A program that has closed its standard streams goes on using their numbers.
#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "base/file_descriptor.h"
#include "base/socket.h"
#include "forked_child.h"
#include "memory/available_memory.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

constexpr int kStandardStreams[] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};

void close_streams() {
  for (const int stream : kStandardStreams) close(stream);
}

// Whether reads and writes fail on each stream, as they do when it is closed.
bool streams_lead_nowhere() {
  std::string bytes(1 << 16, 'x');
  return std::ranges::all_of(kStandardStreams, [&](int stream) {
    return write(stream, bytes.data(), bytes.size()) < 0 && errno == EBADF &&
           read(stream, bytes.data(), 1) < 0 && errno == EBADF;
  });
}

// Libraries open descriptors of their own, so no number may be left free for them.
bool streams_are_reserved() {
  return std::ranges::all_of(kStandardStreams,
                             [](int stream) { return fcntl(stream, F_GETFD) >= 0; });
}

TEST_CASE("Closed standard streams reach no tensor") {
  const ForkedChild child([] {
    close_streams();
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
    if (before_init) close_streams();
    const ProcessGroup alone = ok(init({.rank = 0, .size = 1}));
    if (!before_init) close_streams();
    const TcpStoreServer server = ok(TcpStoreServer::listen());
    EXPECT(streams_are_reserved());
    EXPECT(streams_lead_nowhere());
  });
  CHECK(child.passes());
}

TEST_CASE("Closed standard streams are reserved before a host's name is looked up") {
  const ForkedChild child([] {
    close_streams();
    ok(detail::resolve("localhost", 0));
    EXPECT(streams_are_reserved());
  });
  CHECK(child.passes());
}

TEST_CASE("Closed standard streams stay closed while threads open files and sockets at once") {
  const ForkedChild child([] {
    for (int round = 0; round < 200; ++round) {
      close_streams();
      std::latch start(4);
      std::vector<std::jthread> threads;
      threads.reserve(4);
      std::atomic<bool> stream_was_taken = false;
      const auto open_socket = [&] {
        const int number = socket(AF_UNIX, SOCK_STREAM, 0);
        if (number <= STDERR_FILENO) stream_was_taken = true;
        return number;
      };
      for (int index = 0; index < 4; ++index) {
        threads.emplace_back([&, index] {
          start.arrive_and_wait();
          if (index % 2 == 0) {
            detail::available_memory();
          } else {
            detail::open_descriptor(open_socket);
          }
          if (!streams_lead_nowhere()) stream_was_taken = true;
        });
      }
      threads.clear();
      EXPECT(!stream_was_taken);
      EXPECT(streams_are_reserved());
    }
  });
  CHECK(child.passes());
}

// A stream may be closed between its reservation and the probe, which then has the stream's number.
TEST_CASE("A probe for the next descriptor fails reads and writes as a closed stream does") {
  const ForkedChild child([] {
    const detail::FileDescriptor probe = detail::open_probe_descriptor();
    for (const int stream : kStandardStreams) EXPECT(dup2(probe.get(), stream) == stream);
    EXPECT(streams_lead_nowhere());
  });
  CHECK(child.passes());
}

#ifdef WITH_NET
TEST_CASE("A standard stream that is closed after init does not become a link between hosts") {
  const auto body = [](const ProcessGroup& world) {
    static std::latch closed(world.size());
    if (world.rank() == 0) close_streams();
    closed.arrive_and_wait();
    expect_usable(world);
    EXPECT(streams_lead_nowhere());
    expect_usable(world);
    return absl::OkStatus();
  };
  CHECK(ForkedChild([&] { ok(run_ranks_as_threads(4, body, {.backend = "net"})); }).passes());
}

TEST_CASE("A standard stream that is closed during a call does not become a link between hosts") {
  // In microseconds, across the time that it takes to connect two ranks.
  const int delay = GENERATE(range(0, 12'000, 750));
  const auto body = [&](const ProcessGroup& world) {
    const Future<Tensor> first = all_reduce(owned(pattern({100'000}, 0)), ReduceOp::kSum, world);
    if (world.rank() == 0) {
      absl::SleepFor(absl::Microseconds(delay));
      close_streams();
    }
    ok(first);
    expect_usable(world);
    EXPECT(streams_lead_nowhere());
    expect_usable(world);
    return absl::OkStatus();
  };
  CHECK(ForkedChild([&] { ok(run_ranks_as_threads(2, body, {.backend = "net"})); }).passes());
}
#endif

}  // namespace
}  // namespace funcol::test
