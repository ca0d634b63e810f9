// What a Work offers beside its waits: continuations, owners and interruptions.
#include <atomic>
#include <memory>
#include <stdexcept>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum absl::StatusCode;

TEST_CASE("A continuation runs once the work has finished, whether or not anyone waits", "[host]") {
  with_peer_held([](const ProcessGroup& world, absl::FunctionRef<void()> release_peer) {
    std::vector<int> values{world.rank() + 1};
    std::atomic<int> seen = 0;
    const Work work = world.all_reduce(as_buffer(values), as_buffer(values), ReduceOp::kSum)
                          .then([&](const absl::Status& outcome) {
                            seen = outcome.ok() ? values[0] : -1;
                            return outcome;
                          });
    if (world.rank() == 0) {
      EXPECT(seen == 0 && !work.ready());
      release_peer();
    }
    wait_until([&] { return seen != 0; });
    EXPECT(seen == 3);
    ok(work);
  });
}

TEST_CASE("A continuation is given an error, and decides the outcome", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup& world) {
    const Work refused = world.broadcast({}, {}, 5);
    expect_error(refused.then([](const absl::Status& outcome) { return outcome; }), kRefused);
    ok(refused.then([](const absl::Status& outcome) {
      return outcome.ok() ? absl::InternalError("no error came") : absl::OkStatus();
    }));
    const Work done = world.barrier();
    expect_error(done.then([](const absl::Status&) -> absl::Status {
      throw std::runtime_error("of its own");
    }),
                 kUnknown, {"of its own"});
    expect_error(done.then([&](const absl::Status&) { return world.barrier().wait(); }), kRefused,
                 {"inside a continuation"});
  });
}

TEST_CASE("A call holds its owner until it has finished, also if its Work is dropped", "[ranks2]") {
  with_peer_held([](const ProcessGroup& world, absl::FunctionRef<void()> release_peer) {
    auto owner = std::make_shared<Tensor>(owned(pattern({1000}, 0)));
    const std::weak_ptr<Tensor> watched = owner;
    const Buffer buffer{ok(owner->mutable_data()), 1000, DType::kFloat32, test_device()};
    static_cast<void>(
        world.all_reduce(buffer, buffer, ReduceOp::kSum, {.owner = std::move(owner)}));
    if (world.rank() == 0) {
      EXPECT(!watched.expired());
      release_peer();
    }
    wait_until([&] { return watched.expired(); });
    expect_usable(world);
  });
}

TEST_CASE("An interrupted wait gives up, and the call goes on", "[ranks2]") {
  with_peer_held([](const ProcessGroup& world, absl::FunctionRef<void()> release_peer) {
    const Work work = world.barrier();
    if (world.rank() == 0) {
      int asked = 0;
      expect_error(work.wait_for(absl::InfiniteDuration(), [&] { return ++asked == 3; }),
                   kCancelled);
      EXPECT(asked == 3);
      release_peer();
    }
    ok(work.wait_for(absl::InfiniteDuration(), [] { return false; }));
  });
}

}  // namespace
}  // namespace funcol::test
