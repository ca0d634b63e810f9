
#include <atomic>
#include <optional>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/clock.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum absl::StatusCode;

Future<Tensor> recv_like(const Array& array, int source, const ProcessGroup& group) {
  return recv(array.shape, DType::kFloat32, source, group, {.device = test_device()});
}

TEST_CASE("Messages match in order for each pair, and involve nobody else", "[ranks3]") {
  std::vector<Array> messages(100);
  for (int index = 0; index < 100; ++index) {
    messages[index] = pattern({index % 25 == 3 ? 500000 : index * index}, index);
  }
  on_ranks(3, [&](const ProcessGroup& world) {
    if (world.rank() == 1) return;
    std::vector<Future<void>> sent;
    std::vector<Future<Tensor>> received;
    for (const Array& message : messages) {
      if (world.rank() == 2) {
        sent.push_back(send(sent.size() % 2 == 0 ? owned(message) : borrowed(message), 0, world));
      } else {
        received.push_back(recv_like(message, 2, world));
      }
    }
    ok(when_all(sent));
    if (world.rank() == 0) expect_tensors(ok(when_all(received)), messages);
  });
}

TEST_CASE("A send finishes only once its recv is called, and holds up no collective", "[host]") {
  const Array message = pattern({GENERATE(1, 300000)}, 0);
  on_ranks(2, [&](const ProcessGroup& world) {
    const Future<void> sent = world.rank() == 0 ? send(owned(message), 1, world) : Future<void>();
    expect_usable(world);
    if (world.rank() == 0) expect_error(sent.wait_for(absl::Milliseconds(20)), kDeadlineExceeded);
    ok(barrier(world));
    if (world.rank() == 0) return ok(sent);
    expect_tensor(ok(recv_like(message, 0, world)), message);
  });
}

TEST_CASE("Ranks that all send first do not deadlock, and a rank may be its own peer", "[host]") {
  const int64_t length = GENERATE(2, 300000);
  const int distance = GENERATE(0, 1);
  on_ranks(3, [=](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(3, {length});
    const int source = (world.rank() + 3 - distance) % 3;
    const Future<void> sent =
        send(borrowed(all[world.rank()]), (world.rank() + distance) % 3, world);
    expect_tensor(ok(recv_like(all[source], source, world)), all[source]);
    ok(sent);
  });
}

TEST_CASE("A received future is passed along a pipeline without blocking", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    const Array message = pattern({3, 20000}, 0);
    const int rank = world.rank();
    const Future<Tensor> x =
        rank == 0 ? Future<Tensor>(owned(message)) : recv_like(message, rank - 1, world);
    EXPECT(x.shape() == Dims(message.shape));
    if (rank < 2) ok(send(x, rank + 1, world));
    expect_tensor(ok(x), message);
  });
}

TEST_CASE("An exchange gives a tensor for each recv, in the order asked", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    const auto message = [](int from, int to, int index) {
      return pattern({index == 0 ? 100000 : from, 2}, 9 * index + 3 * from + to);
    };
    std::vector<Send> sends;
    std::vector<Recv> recvs;
    std::vector<Array> expected;
    for (const int index : {0, 1}) {
      for (int peer = 0; peer < 3; ++peer) {
        sends.push_back({owned(message(world.rank(), peer, index)), peer});
        expected.push_back(message(2 - peer, world.rank(), index));
        recvs.push_back({expected.back().shape, DType::kFloat32, 2 - peer, test_device()});
      }
    }
    expect_tensors(ok(exchange(sends, recvs, world)), expected);
    EXPECT(ok(exchange({}, {}, world)).empty());
  });
}

TEST_CASE("A peer outside the group is refused", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const Array message = pattern({2}, 0);
    expect_error(send(owned(message), 5, world), kRefused, {"destination, 5,"});
    expect_error(recv_like(message, -1, world), kRefused, {"source, -1,"});
    expect_usable(world);
  });
}

TEST_CASE("An exchange with a peer outside the group takes no place in any pair's order",
          "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(2, {4});
    const int peer = 1 - world.rank();
    const auto exchange_receiving_from = [&](int source) {
      return exchange({{owned(all[world.rank()]), peer}},
                      {{{4}, DType::kFloat32, source, test_device()}}, world);
    };
    expect_error(exchange_receiving_from(7), kRefused, {"source, 7,"});
    expect_tensors(ok(exchange_receiving_from(peer)), {all[peer]});
  });
}

TEST_CASE("An exchange that only one end refuses is not replaced by that end's next", "[ranks2]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    const auto exchange_with = [&](const std::vector<int>& peers) {
      std::vector<Send> sends;
      std::vector<Recv> recvs;
      for (const int peer : peers) {
        sends.push_back({owned(pattern({4}, world.rank())), peer});
        recvs.push_back({{4}, DType::kFloat32, peer, test_device()});
      }
      return exchange(std::move(sends), recvs, world);
    };
    if (world.rank() == 1) expect_error(exchange_with({0, 2}), kRefused, {"destination, 2,"});
    expect_error(exchange_with({1 - world.rank()}), kDisagreed, {"after 1 refused exchange"});
  });
}

TEST_CASE("A refused send that no recv ever meets does not time out", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const ProcessGroup hasty = *ok(world.subgroup({0, 1}, {.timeout = absl::Milliseconds(100)}));
    expect_error(send(meta({4}), 1 - world.rank(), hasty), kRefused);
    let_threads_run_for(5 * hasty.timeout());
    ok(barrier(hasty, {.timeout = world.timeout()}));
  });
}

TEST_CASE("Ends that disagree on a message both get an error that shows each side", "[ranks2]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    const absl::Status status = world.rank() == 0
                                    ? status_of(send(owned(pattern({2, 3}, 0)), 1, world))
                                    : status_of(recv_like(pattern({3, 2}, 0), 0, world));
    expect_error(status, kDisagreed,
                 {"rank 0", "rank 1", "[2, 3]", "[3, 2]", "point_to_point_test.cc:"});
    expect_error(world.status(), kDisagreed);
  });
}

TEST_CASE("A refused send does not leave its recv waiting", "[ranks2]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    if (world.rank() == 0) {
      expect_error(send(meta({2}), 1, world), kRefused, {"meta"});
      // A rank that leaves takes its refused messages with it.
      wait_until([&] { return !world.status().ok(); });
    } else {
      expect_error(recv_like(pattern({2}, 0), 0, world), kDisagreed, {"rank 0", "meta"});
    }
    expect_error(world.status(), kDisagreed);
  });
}

TEST_CASE("A refused send does not keep its rank from leaving, which a later recv is told",
          "[host]") {
  std::atomic<bool> left = false;
  on_ranks(2, [&](const ProcessGroup& world) {
    std::optional<ProcessGroup> pair = ok(world.subgroup({0, 1}));
    if (world.rank() == 0) {
      expect_error(send(Tensor::meta({2}, DType::kFloat32), 1, *pair), kRefused, {"meta"});
      pair.reset();
      left = true;
    } else {
      wait_until([&] { return left.load(); });
      expect_error(recv({2}, DType::kFloat32, 0, *pair), kUnavailable, {"rank 0"});
    }
  });
}

TEST_CASE("A recv from a rank that has left, or that never sends, names it", "[ranks2]") {
  const bool leaves = GENERATE(true, false);
  std::atomic<bool> done = leaves;
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    if (world.rank() == 1) return wait_until([&] { return done.load(); });
    const absl::Duration timeout = leaves ? world.timeout() : absl::Milliseconds(100);
    expect_error(
        recv({2}, DType::kFloat32, 1, world, {.timeout = timeout, .device = test_device()}),
        leaves ? kUnavailable : kDeadlineExceeded, {"rank 1"});
    done = true;
  });
}

}  // namespace
}  // namespace funcol::test
