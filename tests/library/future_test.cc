#include <absl/time/clock.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <memory>
#include <optional>
#include <ostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum ReduceOp;
using enum absl::StatusCode;

// Each way to the data must exist on a Tensor, so that a misspelt check cannot pass, and not on a
// future of one.
#define ONLY_AFTER_WAITING(expression)                                    \
  static_assert([]<class T>(T*) {                                         \
    return requires(T x, std::ostream out) { expression; };               \
  }(static_cast<Tensor*>(nullptr)) &&                                     \
                ![]<class T>(T*) {                                        \
                  return requires(T x, std::ostream out) { expression; }; \
                }(static_cast<Future<Tensor>*>(nullptr)))
ONLY_AFTER_WAITING(static_cast<Tensor>(x));
ONLY_AFTER_WAITING(x.clone());
ONLY_AFTER_WAITING(x.slice(0, 0, 1));
ONLY_AFTER_WAITING(x.data());
ONLY_AFTER_WAITING(x.template values<float>());
ONLY_AFTER_WAITING(x.template to_vector<float>());
ONLY_AFTER_WAITING(out << x);
ONLY_AFTER_WAITING(to_string(x));

template <class T>
concept Dereferences = requires(T x) { *x; } || requires(T x) { x.operator->(); };
static_assert(Dereferences<absl::StatusOr<Tensor>> && !Dereferences<Future<Tensor>>);

TEST_CASE("Every route to a late result waits for it", "[ranks2]") {
  const int64_t length = GENERATE(3, 200000);
  with_peer_held([length](const ProcessGroup& world, auto release_peer) {
    const std::vector<Array> all = patterns(2, {length});
    const Array whole = join(all, 0);
    if (world.rank() == 1) absl::SleepFor(absl::Milliseconds(200));
    const Future<Tensor> result = all_gather_tensor(owned(all[world.rank()]), 0, world);
    const Future<Tensor> cloned = result.then([](const Tensor& y) { return y.clone(); });
    const Future<std::string> printed = result.then([](const Tensor& y) { return to_string(y); });
    const Future<Tensor> chained = broadcast(result, 0, world);
    if (world.rank() == 0) {
      EXPECT(!result.ready() && !cloned.ready() && !printed.ready() && !chained.ready());
    }
    release_peer();
    expect_tensor(ok(ok(result.wait_on(Stream())).narrow(0, length, length)), all[1]);
    // On a GPU, wait_on orders a stream and does not wait for the outcome.
    if (!on_gpus()) EXPECT(result.ready());
    EXPECT(ok(printed) == to_string(owned(whole)) && result.ready());
    for (const Future<Tensor>& route : {result, cloned, chained}) expect_tensor(ok(route), whole);
  });
}

TEST_CASE("wait_for gives up without cancelling, and wait may be repeated", "[ranks2]") {
  with_peer_held([](const ProcessGroup& world, auto release_peer) {
    const std::vector<Array> all = patterns(2, {4});
    const Future<Tensor> result = all_reduce(owned(all[world.rank()]), kSum, world);
    if (world.rank() == 0) {
      expect_error(result.wait_for(absl::ZeroDuration()), kDeadlineExceeded);
      expect_error(result.wait_for(absl::Milliseconds(20)), kDeadlineExceeded);
      ok(world.status());
    }
    release_peer();
    expect_tensor(ok(result.wait_for(absl::InfiniteDuration())), sum(all));
    expect_tensor(ok(result.wait()), sum(all));
    expect_tensor(ok(result.wait_for(absl::ZeroDuration())), sum(all));
  });
}

TEST_CASE("A future knows its shape and dtype at once where the inputs fix them", "[ranks2]") {
  with_peer_held([](const ProcessGroup& world, auto release_peer) {
    const Tensor x = owned(pattern({4, 6}, world.rank()));
    const Future<Tensor> part = reduce_scatter_tensor(x, kSum, 1, world);
    const Future<Tensor> whole = all_gather_tensor(part, 0, world);
    const Future<Tensor> sized = all_gather_tensor(x, 0, world, {.sizes = {4, 4}});
    const Future<Tensor> unsized = all_gather_tensor(x, 0, world, {.uneven = true});
    const Future<Tensor> after_unsized = all_reduce(unsized, kSum, world);
    const auto list = all_gather_tensor_coalesced({whole, tensor_of<int>({1})}, 0, world);
    EXPECT(part.shape() == Dims({4, 3}) && whole.shape() == Dims({8, 3}));
    EXPECT(whole.dtype() == DType::kFloat32 && sized.shape() == Dims({8, 6}));
    EXPECT(list.shape(0) == Dims({16, 3}) && list.dtype(1) == DType::kInt32 && !list.shape(2));
    if (world.rank() == 0) EXPECT(!unsized.shape() && !after_unsized.shape());
    release_peer();
    ok(after_unsized);
    EXPECT(unsized.shape() == Dims({8, 6}) && after_unsized.shape() == Dims({8, 6}));
  });
}

TEST_CASE("An operand of unknown shape still gives its dtype, and delays no refusal of a root",
          "[ranks2]") {
  with_peer_held([](const ProcessGroup& world, auto release_peer) {
    const Future<Tensor> unsized =
        all_gather_tensor(tensor_of<int>({1}), 0, world, {.uneven = true});
    const Future<Tensor> total = all_reduce(unsized, kSum, world);
    const Future<Tensor> refused = broadcast(unsized, 9, world);
    EXPECT(unsized.dtype() == DType::kInt32 && total.dtype() == DType::kInt32 && refused.ready());
    release_peer();
    expect_error(refused, kRefused, {"root", "9"});
    EXPECT(values_of<int>(ok(total)) == std::vector{2, 2});
    expect_usable(world);
  });
}

TEST_CASE("Work and continuations finish while their rank stays away", "[ranks2]") {
  const int64_t length = GENERATE(2, 400000);
  std::atomic<int> finished = 0;
  with_peer_held([&](const ProcessGroup& world, auto release_peer) {
    const std::vector<Array> all = patterns(2, {length});
    const Future<Tensor> part = reduce_scatter_tensor(borrowed(all[world.rank()]), kSum, 0, world);
    const Future<Tensor> whole = all_gather_tensor(part, 0, world);
    (void)whole.then([&](const Tensor&) { ++finished; });
    release_peer();
    wait_until([&] { return finished == 2; });
    expect_tensor(ok(whole), sum(all));
  });
}

TEST_CASE("A chain crosses groups, and futures may be waited for in any order", "[ranks4]") {
  on_ranks(4, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
    std::vector<Future<Tensor>> results;
    std::vector<Array> expected;
    for (int step = 0; step < 100; ++step) {
      const std::vector<Array> all = patterns(4, {2, step % 10 == 0 ? 30000 : step}, step);
      const auto part = reduce_scatter_tensor(owned(all[world.rank()]), kSum, 0, {mesh, "tp"});
      results.push_back(all_gather_tensor(all_reduce(part, kSum, {mesh, "dp"}), 0, {mesh, "tp"}));
      expected.push_back(sum(all));
    }
    for (int turn = 0; turn < 100; ++turn) {
      const int step = world.rank() % 2 == 0 ? turn : 99 - turn;
      expect_tensor(ok(results[step]), expected[step]);
    }
  });
}

TEST_CASE("then takes every kind of return value, and passes errors by", "[ranks2]") {
  with_peer_held([](const ProcessGroup& world, auto release_peer) {
    const Future<void> start = barrier(world);
    const Future<Tensor> other = all_reduce(tensor_of<int>({world.rank() + 1}), kSum, world);
    const Future<int> value = start.then([] { return 20; }).then([](int n) { return n + 1; });
    const Future<Tensor> flattened = start.then([other] { return other; });
    const auto move_only = value.then([](int n) { return std::make_unique<int>(n); });
    const Future<void> failed = value.then([](int) { return absl::NotFoundError("no such key"); });
    std::atomic<bool> ran_after_error = false;
    const Future<void> skipped = failed.then([&] { ran_after_error = true; });
    const Future<void> threw = start.then([] { throw std::runtime_error("bad luck"); });
    release_peer();
    EXPECT(ok(value) == 21 && ok(move_only.then([](auto n) { return *n; })) == 21);
    EXPECT(values_of<int>(ok(flattened)) == std::vector{3});
    expect_error(skipped, kNotFound, {"no such key"});
    EXPECT(!ran_after_error);
    expect_error(threw, kUnknown, {"bad luck"});
    EXPECT(value.then([](int n) { return n; }).ready());
  });
}

TEST_CASE("when_all waits for all, and gives the values in order or the first one's error",
          "[ranks2]") {
  with_peer_held([](const ProcessGroup& world, auto release_peer) {
    const std::vector<Array> all = patterns(2, {3});
    const Future<Tensor> total = all_reduce(owned(all[world.rank()]), kSum, world);
    const Future<Tensor> ready(owned(all[0]));
    const Future<void> met = barrier(world);
    const Future<void> late_error = met.then([] { return absl::NotFoundError("first"); });
    const Future<std::vector<Tensor>> list = when_all({total, ready, total});
    const auto mixed = when_all(total, met, Future<int>(7));
    const Future<void> failed = when_all({late_error, Future<void>(absl::InternalError("second"))});
    if (world.rank() == 0) EXPECT(!list.ready() && !mixed.ready() && !failed.ready());
    release_peer();
    expect_tensors(ok(list), {sum(all), all[0], sum(all)});
    expect_tensor(std::get<0>(ok(mixed)), sum(all));
    EXPECT(std::get<2>(ok(mixed)) == 7);
    expect_error(failed, kNotFound, {"first"});
    EXPECT(ok(when_all(std::vector<Future<int>>())).empty());
  });
}

TEST_CASE("A collective inside a continuation is refused, whenever the continuation runs",
          "[host]") {
  with_peer_held([](const ProcessGroup& world, auto release_peer) {
    const auto nested = [world] { return barrier(world); };
    const Future<void> start = barrier(world);
    const Future<void> deferred = start.then(nested);
    release_peer();
    expect_error(deferred, kRefused, {"continuation"});
    expect_error(start.then(nested), kRefused, {"continuation"});
    expect_usable(world);
  });
}

TEST_CASE("Waiting on a moved future gives up its share, so that writing does not copy", "[host]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(2, {2, 3});
    const Tensor x = owned(all[world.rank()]);
    const Future<Tensor> kept = reduce_scatter_tensor(x, kSum, 0, world);
    Tensor shared = ok(kept.wait());
    ok(shared.mutable_values<float>())[0] = -1;
    expect_tensor(ok(kept.wait()), chunk(sum(all), 0, world.rank(), 2));

    Future<Tensor> given_up = reduce_scatter_tensor(x, kSum, 0, world);
    Tensor sole = ok(std::move(given_up).wait());
    const void* storage = sole.data();
    EXPECT(ok(sole.mutable_data()) == storage);
  });
}

TEST_CASE("A future or a Work that stands for nothing is ready, with an error", "[host]") {
  CHECK(Future<Tensor>().ready());
  CHECK(!Future<Tensor>().shape());
  CHECK(status_of(Future<Tensor>()).code() == kFailedPrecondition);
  CHECK(status_of(Future<void>().then([] { return 1; })).code() == kFailedPrecondition);
  CHECK(Work().wait().code() == kFailedPrecondition);
}

TEST_CASE("A future keeps its group alive", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(2, {50000});
    const Future<Tensor> result =
        all_reduce(owned(all[world.rank()]), kSum, *ok(world.subgroup({1, 0})));
    expect_tensor(ok(result), sum(all));
  });
}

TEST_CASE("Several threads of a rank wait on one future, and call on groups of their own",
          "[host]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const std::vector<ProcessGroup> groups = {*ok(world.subgroup({0, 1})),
                                              *ok(world.subgroup({1, 0})), world};
    const std::vector<Array> all = patterns(2, {60000});
    const Tensor x = owned(all[world.rank()]);
    const Future<Tensor> shared = all_reduce(x, kSum, world);
    std::vector<std::future<void>> threads(groups.size());
    std::ranges::transform(groups, threads.begin(), [&](const ProcessGroup& group) {
      return std::async(std::launch::async, [&] {
        expect_tensor(ok(shared), sum(all));
        for (int step = 0; step < 200; ++step) expect_usable(group);
        expect_tensor(ok(all_reduce(x, kSum, group)), sum(all));
      });
    });
    for (std::future<void>& thread : threads) thread.get();
  });
}

TEST_CASE("A future made from finished ones does not keep their groups", "[ranks2]") {
  std::atomic<bool> told = false;
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    std::optional<ProcessGroup> passing = ok(world.subgroup({0, 1}));
    const Tensor x = owned(pattern({2}, 0));
    Future<void> total = all_reduce_coalesced({x}, kSum, *passing).then([](const auto&) {});
    ok(total);
    total = when_all(total, barrier(world)).then([](const auto&) {});
    ok(total);
    if (world.rank() == 0) {
      passing.reset();
      // A barrier here would fail with rank 1's error if rank 1 reached it 20 ms late.
      wait_until([&] { return told.load(); });
    } else {
      expect_error(barrier(*passing), kUnavailable, {"rank 0 left"});
      told = true;
    }
  });
}

TEST_CASE("A pending chain over two groups may be longer than any stack is deep", "[host]") {
  with_peer_held([](const ProcessGroup& world, auto release_peer) {
    const ProcessGroup twin = ok(init_dry_run(0, 1));
    const Future<void> first = barrier(world);
    Future<void> chain = first;
    const Future<void> failed = broadcast(meta({1}), 9, twin).then([](const Tensor&) {});
    for (int link = 0; link < at_scale(200000) && world.rank() == 0; ++link) {
      chain = when_all({chain, link % 2 == 0 ? failed : first});
    }
    release_peer();
    expect_error(when_all({chain, failed}), kRefused);
  });
}

TEST_CASE("A list's failed operand refuses the call while earlier ones are pending", "[host]") {
  std::atomic<bool> refused = false;
  on_ranks(2, [&](const ProcessGroup& world) {
    const ProcessGroup doomed = *ok(world.subgroup({0, 1}));
    const std::optional<ProcessGroup> alone = ok(world.subgroup({0}));
    const Tensor x = owned(pattern({2}, 0));
    if (world.rank() == 1) wait_until([&] { return refused.load(); });
    const Future<Tensor> slow = all_reduce(x, kSum, world);
    if (world.rank() == 0) {
      const auto both = all_reduce_coalesced({slow, all_reduce(x, kSum, doomed)}, kSum, *alone);
      doomed.abort("enough");
      expect_error(both, kAborted, {"enough"});
      refused = true;
    }
    ok(slow);
  });
}

}  // namespace
}  // namespace funcol::test
