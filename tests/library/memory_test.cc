// Who owns what, and for how long, when tensors pass between ranks.
#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <atomic>
#include <limits>
#include <memory>
#include <vector>

#include "counting_allocator.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum ReduceOp;

constexpr int64_t kMebibyte = 1 << 20;

void spoil(Tensor& tensor) {
  std::ranges::fill(ok(tensor.mutable_values<float>()), std::numeric_limits<float>::quiet_NaN());
}

// Takes whatever memory of this size is free, and writes over it.
std::vector<Tensor> spoil_free_memory(int64_t length) {
  std::vector<Tensor> tensors(4);
  for (Tensor& tensor : tensors) spoil(tensor = ok(Tensor::empty({length}, DType::kFloat32)));
  return tensors;
}

// Each call's result on a group of two, whose inputs have one dim.
std::vector<Future<Tensor>> start_calls(const Tensor& x, const ProcessGroup& pair) {
  return {broadcast(x, 0, pair),           scatter(x, 0, 0, pair),
          all_gather_tensor(x, 0, pair),   all_reduce(x, kSum, pair),
          permute_tensor(x, {1, 0}, pair), permute_tensor(x, {0, 1}, pair)};
}

std::vector<Array> expected_results(const std::vector<Array>& all, int rank) {
  return {all[0], chunk(all[0], 0, rank, 2), join(all, 0), sum(all), all[1 - rank], all[rank]};
}

TEST_CASE("An input that is dropped in flight is not reused", "[host]") {
  const auto make_input = GENERATE(&owned, &borrowed);
  constexpr int64_t kLength = kMebibyte;
  std::atomic<bool> dropped = false;
  on_ranks(2, [&](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(2, {kLength});
    if (world.rank() == 1) wait_until([&] { return dropped.load(); });
    const Future<Tensor> result = all_gather_tensor(make_input(all[world.rank()]), 0, world);
    const std::vector<Tensor> spoilt = spoil_free_memory(kLength);
    dropped = true;
    expect_tensor(ok(result), join(all, 0));
  });
}

TEST_CASE("Writing an input before or after the wait changes no rank's result", "[host]") {
  const int64_t length = GENERATE(4, 200000);
  const bool after_wait = GENERATE(false, true);
  std::atomic<bool> written = false;
  on_ranks(2, [&](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(2, {length});
    Tensor x = owned(all[world.rank()]);
    if (world.rank() == 1 && !after_wait) wait_until([&] { return written.load(); });
    const Future<std::vector<Tensor>> results = when_all(start_calls(x, world));
    if (after_wait) ok(results);
    spoil(x);
    written = true;
    ok(barrier(world));
    expect_tensors(ok(results), expected_results(all, world.rank()));
  });
}

TEST_CASE("Writing a result changes no input and no other rank's result", "[host]") {
  const int64_t length = GENERATE(4, 200000);
  const int writer = GENERATE(0, 1);
  on_ranks(2, [=](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(2, {length});
    const Tensor x = owned(all[world.rank()]);
    std::vector<Tensor> results = ok(when_all(start_calls(x, world)));
    if (world.rank() == writer) std::ranges::for_each(results, spoil);
    ok(barrier(world));
    if (world.rank() != writer) expect_tensors(results, expected_results(all, world.rank()));
    expect_tensor(x, all[world.rank()]);
  });
}

TEST_CASE("Borrowed memory may be reused after the wait, and is let go", "[host]") {
  const int64_t length = GENERATE(4, 200000);
  std::atomic<int> deletions = 0;
  on_ranks(2, [&](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(2, {length});
    std::vector<float> memory = all[world.rank()].values;
    const std::vector<Future<Tensor>> futures =
        start_calls(ok(Tensor::from_blob(memory.data(), {length}, DType::kFloat32,
                                         {.deleter = [&] { ++deletions; }})),
                    world);
    const std::vector<Tensor> results = ok(when_all(futures));
    std::ranges::fill(memory, -1.0F);
    wait_until([&] { return deletions == 2; });
    EXPECT(std::ranges::none_of(results, &Tensor::is_borrowed));
    expect_tensors(results, expected_results(all, world.rank()));
  });
  CHECK(deletions == 2);
}

TEST_CASE("Results outlive their group and its peers, and then all memory comes back", "[host]") {
  const int64_t length = GENERATE(4, 200000);
  const int64_t in_use_before = host_memory_stats().bytes_in_use;
  const std::vector<Array> all = patterns(2, {length});
  std::vector<Tensor> results;
  on_ranks(2, [&](const ProcessGroup& world) {
    std::vector<Tensor> mine = ok(when_all(start_calls(owned(all[world.rank()]), world)));
    if (world.rank() == 1) results = std::move(mine);
  });
  spoil_free_memory(length);
  spoil_free_memory(2 * length);
  expect_tensors(results, expected_results(all, 1));
  results.clear();
  CHECK(host_memory_stats().bytes_in_use <= in_use_before);
}

TEST_CASE("Freed memory is kept for reuse, but never more than the limit", "[host]") {
  const absl::Cleanup restore = [limit = host_memory_stats().cache_limit] {
    set_host_cache_limit(limit);
  };
  set_host_cache_limit(0);
  const HostMemoryStats before = host_memory_stats();
  CHECK(before.bytes_cached == 0);
  set_host_cache_limit(8 * kMebibyte);

  std::vector<Tensor> tensors = spoil_free_memory(kMebibyte);
  CHECK(host_memory_stats().bytes_in_use >= before.bytes_in_use + 16 * kMebibyte);
  tensors.clear();
  const HostMemoryStats freed = host_memory_stats();
  CHECK(freed.bytes_in_use == before.bytes_in_use);
  CHECK(freed.bytes_cached >= 4 * kMebibyte);
  CHECK(freed.bytes_cached <= 8 * kMebibyte);

  const Tensor reused = ok(Tensor::empty({kMebibyte}, DType::kFloat32));
  CHECK(host_memory_stats().bytes_cached <= freed.bytes_cached - 4 * kMebibyte);

  on_ranks(2, [](const ProcessGroup& world) {
    for (int64_t length = 10000; length < 2 * kMebibyte; length += length / 3) {
      ok(all_gather_tensor(Tensor::zeros({length}, DType::kFloat32), 0, world));
      EXPECT(host_memory_stats().bytes_cached <= 8 * kMebibyte);
    }
  });
}

TEST_CASE("A framework's allocator holds the results, and tensors that ask for it", "[host]") {
  const int64_t length = GENERATE(4, 200000);
  const auto allocator = std::make_shared<CountingAllocator>();
  const auto body = [&](const ProcessGroup& world) {
    const Tensor x = owned(pattern({length}, world.rank()));
    for (const ProcessGroup& group : {world, *ok(world.subgroup({1, 0}))}) {
      for (const Tensor& result : ok(when_all(start_calls(x, group)))) {
        EXPECT(allocator->holds(result.data()));
      }
    }
    const Tensor asked = ok(Tensor::zeros({length}, DType::kInt8, {.allocator = allocator}));
    EXPECT(allocator->holds(asked.data()) && !allocator->holds(x.data()));
  };
  on_ranks(2, body, {.allocator = allocator});
  CHECK(allocator->all_returned());
}

TEST_CASE("An allocator's failure comes through the future", "[host]") {
  const auto allocator = std::make_shared<CountingAllocator>();
  allocator->exhausted = true;
  const auto body = [](const ProcessGroup& world) {
    const absl::Status status = status_of(all_reduce(owned(pattern({100}, 0)), kSum, world));
    expect_error(status, absl::StatusCode::kResourceExhausted, {"no memory left"});
  };
  on_ranks(2, body, {.allocator = allocator});
}

// Throws what is no std::exception, if it is asked at all.
class ThrowingAllocator final : public Allocator {
 public:
  explicit ThrowingAllocator(bool serves_host) : serves_host_(serves_host) {}

  bool serves(Device device) const override { return serves_host_ || !device.is_cpu(); }
  absl::StatusOr<void*> allocate(int64_t /*bytes*/, Device /*device*/, Stream /*stream*/) override {
    throw 1;
  }
  void deallocate(void* /*data*/, int64_t /*bytes*/, Device /*device*/,
                  Stream /*stream*/) override {}

 private:
  bool serves_host_;
};

TEST_CASE("Whatever an allocator throws comes through the future", "[host]") {
  const auto body = [](const ProcessGroup& world) {
    expect_error(broadcast(owned(pattern({4}, 0)), 0, world), absl::StatusCode::kResourceExhausted,
                 {"threw"});
  };
  on_ranks(2, body, {.allocator = std::make_shared<ThrowingAllocator>(/*serves_host=*/true)});
}

TEST_CASE("An allocator is not asked for a device that it does not serve", "[host]") {
  const int64_t length = GENERATE(4, 200000);
  const auto allocator = std::make_shared<ThrowingAllocator>(/*serves_host=*/false);
  const auto body = [&](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(2, {length});
    expect_tensors(ok(when_all(start_calls(owned(all[world.rank()]), world))),
                   expected_results(all, world.rank()));
    ok(Tensor::zeros({length}, DType::kInt8, {.allocator = allocator}));
  };
  on_ranks(2, body, {.allocator = allocator});
}

}  // namespace
}  // namespace funcol::test
