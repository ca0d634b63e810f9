// Refusals, disagreements, absent ranks and aborts: the code, the message and the group afterwards.
#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum ReduceOp;
using enum absl::StatusCode;

constexpr SourceLocation kFirstPlace = SourceLocation::current("trainer.cc", 12);
constexpr SourceLocation kSecondPlace = SourceLocation::current("evaluator.cc", 345);

Tensor floats(const Shape& shape) { return owned(pattern(shape, 0)); }

template <class T>
void expect_refused(const Future<T>& future, const std::vector<std::string>& parts,
                    SourceLocation where = SourceLocation::current()) {
  expect(future.ready(), "the refusal to come at once", where);
  expect_error(future, kRefused, parts, where);
}

// The group has failed with `code`, and later calls fail at once with the same cause.
void expect_failed(const ProcessGroup& group, absl::StatusCode code,
                   SourceLocation where = SourceLocation::current()) {
  expect_error(group.status(), code, {}, where);
  const std::string cause = message_of(group.status());
  const Future<Tensor> later = all_reduce(floats({2}), kSum, group);
  const Future<void> later_send = send(floats({2}), 0, group);
  expect(later.ready() && later_send.ready(), "later calls to fail at once", where);
  expect_error(later, code, {cause}, where);
  expect_error(later_send, code, {cause}, where);
  expect_error(group.barrier(), code, {cause}, where);
}

void make_refused_calls(const ProcessGroup& world) {
  const Tensor x = floats({4, 3});
  const Tensor ints = tensor_of<int>({1, 2});
  expect_refused(all_reduce(x, kBitAnd, world), {"band", "float32"});
  expect_refused(all_reduce(tensor_of<bool>({true}), kAvg, world), {"avg", "bool"});
  expect_refused(all_reduce(x, static_cast<ReduceOp>(99), world), {"99 is not a ReduceOp"});
  expect_refused(all_reduce(meta({2}, DType::kInt8), kSum, world), {"meta"});
  expect_refused(all_reduce(x, kSum, world, {.timeout = absl::Seconds(-1)}), {"timeout"});
  expect_refused(all_gather_tensor(x, 2, world), {"dim 2"});
  expect_refused(all_gather_tensor(x, -3, world), {"dim -3"});
  expect_refused(all_gather_tensor(x, 0, world, {.sizes = {4}}), {"sizes"});
  expect_refused(all_gather_tensor(x, 0, world, {.sizes = {5, 5}}), {"length of 5"});
  expect_refused(reduce_scatter_tensor(x, kSum, 1, world), {"[4, 3]", "among 2 ranks"});
  expect_refused(reduce_scatter_tensor(floats({}), kSum, 0, world), {"dim 0"});
  expect_refused(broadcast(x, 2, world), {"root, 2,"});
  expect_refused(gather(x, 0, -1, world), {"root, -1,"});
  expect_refused(reduce(x, kSum, 7, world), {"root, 7,"});
  expect_refused(scatter(x, 1, 0, world), {"[4, 3]", "among 2 ranks"});
  expect_refused(scatter({x, x, x}, 0, world), {"3 tensors", "group of 2"});
  expect_refused(all_to_all({x, x, x}, world), {"3 tensors", "group of 2"});
  expect_refused(all_to_all({x, ints}, world), {"float32", "int32"});
  expect_refused(all_to_all_single(floats({5}), world), {"[5]", "among 2 ranks"});
  expect_refused(all_to_all_single(x, world, {.input_splits = {1, 2}}), {"splits"});
  expect_refused(all_to_all_single(x, world, {.input_splits = {5, -1}}), {"[5, -1]"});
  expect_refused(permute_tensor(x, {1, 1}, world), {"destinations"});
  expect_refused(permute_tensor(x, {0}, world), {"destinations"});
  expect_refused(all_reduce_coalesced({ints, x}, kBitOr, world), {"bor", "float32"});
  expect_refused(all_gather_tensor_coalesced({x, ints}, 1, world), {"dim 1"});
}

TEST_CASE("A bad call is refused at once, and the group is usable if every rank refused",
          "[ranks2]") {
  std::atomic<int> turn = 0;
  on_ranks(2, [&](const ProcessGroup& world) {
    // Taking turns shows that no refusal waits for the peer.
    wait_until([&] { return turn == world.rank(); });
    make_refused_calls(world);
    ++turn;
    expect_usable(world);
  });
}

TEST_CASE("A call that only some ranks refuse fails the group, and the others learn why",
          "[ranks3]") {
  on_failing_ranks(3, [](const ProcessGroup& world) {
    const SourceLocation where = SourceLocation::current();
    const Future<Tensor> result =
        broadcast(floats({2}), world.rank() == 1 ? 77 : 0, world, {}, where);
    if (world.rank() == 1) {
      expect_refused(result, {"root, 77,"});
      // The refused call kept its place, so this one cannot pair up with the others' first.
      expect_error(broadcast(floats({2}), 0, world), kDisagreed);
    } else {
      expect_error(result, kDisagreed, {"rank 1", "root 77", "broadcast", file_and_line(where)});
    }
    expect_failed(world, kDisagreed);
  });
}

// A call that two ranks make differently, and what the error must show of each side.
struct Disagreement {
  std::function<absl::Status(const ProcessGroup& world, bool first, SourceLocation where)> call;
  std::vector<std::string> shown;
};

std::vector<Disagreement> disagreements() {
  using World = const ProcessGroup&;
  using Where = SourceLocation;
  const auto shapes = [](const Shape& one, const Shape& other) {
    return [=](World world, bool first, Where where) {
      return status_of(all_reduce(floats(first ? one : other), kSum, world, {}, where));
    };
  };
  return {
      {shapes({100}, {200}), {"all_reduce", "[100]", "[200]"}},
      {shapes({3}, {400000}), {"[3]", "[400000]"}},
      {shapes({0}, {300000}), {"[0]", "[300000]"}},
      {shapes({2, 3}, {3, 2}), {"[2, 3]", "[3, 2]"}},
      {[](World world, bool first, Where where) {
         return status_of(
             all_reduce(first ? floats({2}) : tensor_of<int>({1, 2}), kSum, world, {}, where));
       },
       {"float32", "int32"}},
      {[](World world, bool first, Where where) {
         return status_of(all_reduce(floats({2}), first ? kSum : kMax, world, {}, where));
       },
       {"sum", "max"}},
      {[](World world, bool first, Where where) {
         return status_of(first ? all_reduce(floats({2}), kSum, world, {}, where)
                                : all_gather_tensor(floats({2}), 0, world, {}, where));
       },
       {"all_reduce", "all_gather"}},
      {[](World world, bool first, Where where) {
         return first ? status_of(barrier(world, {}, where))
                      : status_of(broadcast(floats({2}), 1, world, {}, where));
       },
       {"barrier", "broadcast"}},
      {[](World world, bool first, Where where) {
         return status_of(broadcast(floats({2}), first ? 0 : 1, world, {}, where));
       },
       {"root 0", "root 1"}},
      {[](World world, bool first, Where where) {
         return status_of(all_gather_tensor(floats({2, 2}), first ? 0 : 1, world, {}, where));
       },
       {"dim 0", "dim 1"}},
      {[](World world, bool first, Where where) {
         const Tensor x = floats({2, first ? 5 : 6});
         return status_of(all_gather_tensor(x, 0, world, {.uneven = true}, where));
       },
       {"5]", "6]"}},
      {[](World world, bool first, Where where) {
         const std::vector<int> destinations = {first ? 0 : 1, first ? 1 : 0};
         return status_of(permute_tensor(floats({2}), destinations, world, {}, where));
       },
       {"[0, 1]", "[1, 0]"}},
      {[](World world, bool first, Where where) {
         const std::vector<Tensor> list = {floats({first ? 11 : 12}), floats({first ? 12 : 11})};
         return status_of(all_reduce_coalesced(list, kSum, world, {}, where));
       },
       {"[11]", "[12]"}},
      // A message shows only part of a long list, which must be the part that differs.
      {[](World world, bool first, Where where) {
         std::vector<Tensor> list(80, floats({100}));
         list[39] = floats({first ? 101 : 102});
         return status_of(all_reduce_coalesced(list, kSum, world, {}, where));
       },
       {"#39 float32[101]", "#39 float32[102]"}},
  };
}

TEST_CASE("Ranks that disagree are each told what both asked for, and where", "[ranks2]") {
  for (const Disagreement& disagreement : disagreements()) {
    CAPTURE(disagreement.shown);
    on_failing_ranks(2, [&](const ProcessGroup& world) {
      expect_usable(world);
      const bool first = world.rank() == 0;
      const absl::Status status =
          disagreement.call(world, first, first ? kFirstPlace : kSecondPlace);
      expect_error(status, kDisagreed, disagreement.shown);
      expect_error(status, kDisagreed, {"rank 0", "rank 1", "trainer.cc:12", "evaluator.cc:345"});
      expect_failed(world, kDisagreed);
    });
  }
}

TEST_CASE("Split sizes that do not match the sender's fail the group, and show the pair's counts",
          "[ranks2]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    const bool first = world.rank() == 0;
    const Shape expected = first ? Shape{10, 37} : Shape{20, 20};
    const Future<Tensor> result = all_to_all_single(
        floats({30}), world, {.input_splits = {10, 20}, .output_splits = expected},
        first ? kFirstPlace : kSecondPlace);
    expect_error(result, kDisagreed,
                 {"rank 1 sends a length of 10 on dim 0, but rank 0 expects 37",
                  file_and_line(kFirstPlace), file_and_line(kSecondPlace)});
    expect_failed(world, kDisagreed);
  });
}

TEST_CASE("An error names ranks as the world numbers them, and its group", "[ranks4]") {
  on_failing_ranks(4, [](const ProcessGroup& world) {
    const std::optional<ProcessGroup> pair = ok(world.subgroup({3, 2}, {.name = "experts"}));
    if (pair) {
      expect_error(all_reduce(floats({world.rank()}), kSum, *pair), kDisagreed,
                   {"rank 2", "rank 3", "experts"});
    }
    expect_usable(world);
  });
}

TEST_CASE("A rank that leaves while others need it is named", "[ranks3]") {
  const int64_t length = GENERATE(2, 300000);
  std::atomic<int> used = 0;
  on_failing_ranks(3, [&](const ProcessGroup& world) {
    expect_usable(world);
    // The next call's failure would also interrupt a rank that is still in this one.
    ++used;
    wait_until([&] { return used == 3; });
    if (world.rank() == 2) return;
    const Future<Tensor> first = all_reduce(floats({length}), kSum, world);
    expect_error(barrier(world), kUnavailable, {"rank 2"});
    expect_error(first, kUnavailable, {"rank 2"});
    expect_failed(world, kUnavailable);
  });
}

TEST_CASE("A rank that does not arrive in time is named, with its last call", "[ranks3]") {
  std::atomic<int> timed_out = 0;
  on_ranks(3, [&](const ProcessGroup& world) {
    const SourceLocation last = SourceLocation::current();
    ok(all_gather_tensor(floats({5}), 0, world, {}, last));
    if (world.rank() == 2) {
      wait_until([&] { return timed_out == 2; });
      return expect_error(barrier(world), kDeadlineExceeded, {"rank 2"});
    }
    // Long enough that the punctual ranks do not time out on each other.
    const Future<void> result = barrier(world, {.timeout = absl::Seconds(1)});
    expect_error(result, kDeadlineExceeded, {"rank 2", "all_gather", file_and_line(last)});
    expect_failed(world, kDeadlineExceeded);
    ++timed_out;
  });
}

TEST_CASE("The group's timeout ends a call that nobody waits for", "[host]") {
  std::atomic<bool> timed_out = false;
  on_ranks(2, [&](const ProcessGroup& world) {
    const ProcessGroup hasty = *ok(world.subgroup({0, 1}, {.timeout = absl::Milliseconds(100)}));
    if (world.rank() == 1) return wait_until([&] { return timed_out.load(); });
    (void)barrier(hasty);
    wait_until([&] { return !hasty.status().ok(); });
    expect_error(hasty.status(), kDeadlineExceeded, {"rank 1"});
    timed_out = true;
  });
}

TEST_CASE("A call whose operand never comes times out, by its own timeout or its group's",
          "[ranks2]") {
  const bool own_timeout = GENERATE(true, false);
  const absl::Duration brief = absl::Milliseconds(100);
  std::atomic<bool> timed_out = false;
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    const ProcessGroup group =
        *ok(world.subgroup({0, 1}, {.timeout = own_timeout ? world.timeout() : brief}));
    if (world.rank() == 1) wait_until([&] { return timed_out.load(); });
    const Future<Tensor> operand = all_reduce(floats({4}), kSum, world);
    if (world.rank() == 0) {
      const auto timeout = own_timeout ? std::optional(brief) : std::nullopt;
      expect_error(all_reduce(operand, kSum, group, {.timeout = timeout}), kDeadlineExceeded,
                   {"rank 0", "waiting for an operand", own_timeout ? "100ms" : "200ms"});
      expect_failed(group, kDeadlineExceeded);
      timed_out = true;
    }
    ok(operand);
  });
}

TEST_CASE("An abort fails pending and later calls on every rank", "[ranks3]") {
  std::atomic<int> pending = 0;
  on_failing_ranks(3, [&](const ProcessGroup& world) {
    if (world.rank() == 1) {
      wait_until([&] { return pending == 2; });
      world.abort("the loss is NaN");
    } else {
      const Future<Tensor> collective = all_reduce(floats({100000}), kSum, world);
      const Future<Tensor> message =
          recv({2}, DType::kFloat32, 1, world, {.device = test_device()});
      ++pending;
      expect_error(collective, kAborted, {"rank 1", "the loss is NaN"});
      expect_error(message, kAborted, {"rank 1", "the loss is NaN"});
    }
    world.abort("a later cause");
    expect_error(world.status(), kAborted, {"the loss is NaN"});
    expect_failed(world, kAborted);
  });
}

TEST_CASE("Dropping a group's last handle gives up within the timeout, and fails the group",
          "[host]") {
  std::atomic<bool> dropped = false;
  on_ranks(2, [&](const ProcessGroup& world) {
    std::optional<ProcessGroup> group =
        ok(world.subgroup({0, 1}, {.timeout = absl::Milliseconds(100)}));
    if (world.rank() == 0) {
      (void)barrier(*group, {.timeout = absl::InfiniteDuration()});
      group.reset();
      dropped = true;
    } else {
      wait_until([&] { return dropped.load(); });
      expect_error(barrier(*group), kAborted, {"rank 0"});
    }
    expect_usable(world);
  });
}

TEST_CASE("A failed operand passes its error on, and counts as a refusal", "[ranks2]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    const absl::Status lost = absl::DataLossError("the checkpoint is damaged");
    const Future<Tensor> failed(lost);
    const Future<Tensor> fails_later =
        barrier(world).then([&]() -> absl::StatusOr<Tensor> { return lost; });
    for (const Operand& operand : {Operand(failed), Operand(fails_later), Operand(failed.wait())}) {
      const Future<Tensor> first = all_reduce(operand, kSum, world);
      expect_error(all_gather_tensor(first, 0, world), kDataLoss, {"checkpoint"});
      expect_error(all_to_all({floats({2}), operand}, world), kDataLoss, {"checkpoint"});
      expect_usable(world);
    }

    const bool damaged = world.rank() == 0;
    expect_error(all_reduce(damaged ? Operand(failed) : Operand(floats({2})), kSum, world),
                 damaged ? kDataLoss : kDisagreed, {"checkpoint"});
    expect_error(barrier(world), kDisagreed, {"rank 0"});
  });
}

}  // namespace
}  // namespace funcol::test
