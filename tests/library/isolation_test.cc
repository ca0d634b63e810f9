// Nothing that a process writes through a span or an export changes another rank's tensor.
#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <utility>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/exports.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

// Large enough for every call to share its result, if it may.
constexpr int64_t kSharedLength = 1 << 20;

// The calls whose result can be the sender's own storage, on a group of two.
std::vector<Tensor> pass_around(const Tensor& x, const ProcessGroup& pair) {
  const int peer = 1 - pair.rank();
  const Future<void> sent = send(x, peer, pair);
  std::vector<Tensor> results = ok(when_all(
      std::vector{broadcast(x, 0, pair), scatter(x, 0, 0, pair), permute_tensor(x, {1, 0}, pair),
                  permute_tensor(x, {0, 1}, pair), recv(x.shape(), x.dtype(), peer, pair)}));
  ok(status_of(sent));
  return results;
}

std::vector<Array> passed_around(const std::vector<Array>& all, int rank) {
  return {all[0], chunk(all[0], 0, rank, 2), all[1 - rank], all[rank], all[1 - rank]};
}

float* pointer_from_values(Tensor& x) { return ok(x.mutable_values<float>()).data(); }
float* pointer_from_bytes(Tensor& x) {
  return reinterpret_cast<float*>(ok(x.mutable_bytes()).data());
}
float* pointer_from_data(Tensor& x) { return static_cast<float*>(ok(x.mutable_data())); }

TEST_CASE("A pointer that was taken before a call changes no result afterwards", "[host]") {
  const auto take_pointer = GENERATE(&pointer_from_values, &pointer_from_bytes, &pointer_from_data);
  const int64_t length = GENERATE(4, 20000);
  on_ranks(2, [=](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(2, {length});
    Tensor x = owned(all[world.rank()]);
    float* old = take_pointer(x);
    // A later write does not make the old pointer harmless.
    ok(x.write<float>([](absl::Span<float> /*values*/) {}));
    const std::vector<Tensor> results = pass_around(ok(x.reshape({-1})), world);
    std::fill_n(old, length, -1.0F);
    ok(barrier(world));
    expect_tensors(results, passed_around(all, world.rank()));
  });
}

TEST_CASE("write keeps the path that copies nothing, and copies what others hold", "[host]") {
  const std::vector<Array> all = patterns(2, {20000});
  std::atomic<const void*> storage = nullptr;
  on_ranks(2, [&](const ProcessGroup& world) {
    Tensor x = ok(Tensor::empty({20000}, DType::kFloat32));
    const auto fill_with = [&](const Array& array) {
      ok(x.write<float>(
          [&](absl::Span<float> values) { std::ranges::copy(array.values, values.begin()); }));
    };
    fill_with(all[0]);
    if (world.rank() == 0) storage = x.data();
    Tensor y = ok(broadcast(x, 0, world));
    if (world.backend() == "shm") EXPECT(y.data() == storage);
    if (world.rank() == 0) y = {};
    fill_with(all[1]);
    ok(barrier(world));
    expect_tensor(x, all[1]);
    if (world.rank() == 1) expect_tensor(y, all[0]);
  });
}

TEST_CASE("write refuses what mutable_values does, and passes on its function's error", "[host]") {
  const auto never = [](auto /*values*/) { EXPECT(false); };
  const Array array = pattern({2, 1000}, 0);
  Tensor x = owned(array);
  Tensor lent = borrowed(array);
  Tensor none = meta({4});
  expect_error(x.write<int>(never), kRefused, {"float32", "int32"});
  expect_error(lent.write<float>(never), kRefused, {"borrows"});
  expect_error(none.write_bytes(never), kRefused, {"meta"});
  const auto fail = [](auto /*values*/) { return absl::NotFoundError("no such file"); };
  expect_error(x.write<float>(fail), absl::StatusCode::kNotFound, {"no such file"});
  const void* storage = x.data();
  CHECK_THROWS(x.write_bytes([](auto /*bytes*/) { throw std::runtime_error("thrown"); }));

  Tensor column = ok(x.select(1, 0));
  ok(column.write<float>([](absl::Span<float> values) { std::ranges::fill(values, -1.0F); }));
  expect_tensor(column, {{2}, {-1, -1}});
  expect_tensor(x, array);
  ok(x.write_bytes([](absl::Span<std::byte> bytes) { EXPECT(bytes.size() == 8000); }));
  CHECK(x.data() == storage);
}

// As a consumer that ignores the read-only flag would.
void overwrite(const detail::dlpack::Description& exported) {
  std::fill_n(static_cast<float*>(exported.data), exported.shape[0], -1.0F);
}

TEST_CASE("Writing an export of an input or a result changes no other rank's tensor", "[host]") {
  const int writer = GENERATE(0, 1);
  on_ranks(2, [=](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(2, {kSharedLength});
    std::vector<Tensor> tensors = {owned(all[world.rank()])};
    std::vector<Array> expected = {all[world.rank()]};
    std::ranges::move(pass_around(tensors[0], world), std::back_inserter(tensors));
    std::ranges::move(passed_around(all, world.rank()), std::back_inserter(expected));
    tensors.push_back(ok(all_reduce(tensors[0], ReduceOp::kSum, world)));
    expected.push_back(sum(all));
    tensors.push_back(ok(all_gather_tensor(tensors[0], 0, world)));
    expected.push_back(join(all, 0));
    if (world.rank() == writer) {
      for (const Tensor& tensor : tensors) overwrite(consume(to_dlpack(tensor))->tensor);
    }
    ok(barrier(world));
    if (world.rank() != writer) expect_tensors(tensors, expected);
  });
}

TEST_CASE("Storage that was exported without a copy is never a result", "[host]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(2, {20000});
    const Tensor x = owned(all[world.rank()]);
    const auto exported = consume(to_dlpack(x));
    EXPECT(exported->tensor.data == x.data());
    const std::vector<Tensor> results = pass_around(x, world);
    overwrite(exported->tensor);
    ok(barrier(world));
    expect_tensors(results, passed_around(all, world.rank()));
  });
}

TEST_CASE("An export of an input that another rank is about to take is a copy", "[host]") {
  const Array array = pattern({20000}, 0);
  std::atomic<bool> written = false;
  const auto body = [&](const ProcessGroup& world) {
    const Tensor x = owned(array);
    if (world.rank() == 1) wait_until([&] { return written.load(); });
    const Future<Tensor> result = broadcast(x, 0, world);
    if (world.rank() == 0) {
      const auto exported = consume(to_dlpack(x));
      EXPECT(exported->flags == (detail::dlpack::kReadOnlyFlag | detail::dlpack::kCopiedFlag));
      overwrite(exported->tensor);
      written = true;
    }
    expect_tensor(ok(result), array);
    return absl::OkStatus();
  };
  // Only on shared memory does a rank take another's storage.
  CHECK_NOTHROW(ok(run_ranks_as_threads(2, body, {.backend = "shm"})));
}

}  // namespace
}  // namespace funcol::test
