// Writing a box of a tensor, and making a tensor from bytes.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

// `target` with `source` in the box that begins at `offset`.
Array with_box(Array target, const Array& source, const Shape& offset) {
  for (int64_t from = 0; from < std::ssize(source.values); ++from) {
    int64_t to = 0;
    int64_t stride = 1;
    int64_t rest = from;
    for (size_t dim = offset.size(); dim-- > 0;) {
      to += (offset[dim] + rest % source.shape[dim]) * stride;
      rest /= source.shape[dim];
      stride *= target.shape[dim];
    }
    target.values[to] = source.values[from];
  }
  return target;
}

// The values of a 3-d array, laid out in one of four ways, in storage that nothing else holds.
Tensor laid_out(const Array& array, int way) {
  const Tensor plain = owned(array);
  if (way == 0) return plain;
  if (way < 3) return ok(ok(ok(plain.transpose(way - 1, 2)).clone()).transpose(way - 1, 2));
  const Tensor twice = ok(concatenate({ok(plain.unsqueeze(3)), ok(plain.unsqueeze(3))}, 3));
  return ok(twice.select(3, 1));
}

TEST_CASE("copy_from writes its box in place, whatever the strides", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup& /*world*/) {
    const Array whole = pattern({3, 40, 36}, 0);
    const std::vector<std::pair<Shape, Shape>> boxes = {
        {{3, 1, 36}, {0, 7, 0}},  {{1, 40, 36}, {2, 0, 0}}, {{2, 33, 31}, {1, 5, 3}},
        {{1, 1, 1}, {2, 39, 35}}, {{3, 40, 36}, {0, 0, 0}}, {{3, 0, 36}, {0, 40, 0}}};
    for (const auto& [shape, offset] : boxes) {
      const Array part = pattern(shape, 1);
      for (int ways = 0; ways < 16; ++ways) {
        Tensor target = laid_out(whole, ways / 4);
        const void* storage = target.data();
        ok(target.copy_from(laid_out(part, ways % 4), offset));
        EXPECT(target.data() == storage);
        expect_tensor(ok(target.contiguous()), with_box(whole, part, offset));
      }
    }
    Tensor scalar = owned({{}, {1}});
    ok(scalar.copy_from(borrowed({{}, {2}})));
    expect_tensor(scalar, {{}, {2}});
  });
}

TEST_CASE("copy_from changes no other tensor, and takes a view of its own", "[ranks1]") {
  const int64_t columns = GENERATE(2, 5000);
  on_ranks(1, [=](const ProcessGroup& /*world*/) {
    const Array whole = pattern({4, columns}, 0);
    const Array row = pattern({1, columns}, 1);
    const Tensor original = owned(whole);
    for (Tensor other : {original, ok(original.narrow(0, 0, 4))}) {
      ok(other.copy_from(owned(row), {2, 0}));
      expect_tensor(other, with_box(whole, row, {2, 0}));
    }
    Tensor replaced = original;
    ok(replaced.copy_from(ok(owned(row).expand({4, columns}))));
    expect_tensor(replaced, join({row, row, row, row}, 0));
    expect_tensor(original, whole);

    Tensor shifted = owned(whole);
    ok(shifted.copy_from(ok(shifted.narrow(0, 0, 3)), {1, 0}));
    ok(shifted.copy_from(shifted));
    expect_tensor(shifted, with_box(whole, narrow(whole, 0, 0, 3), {1, 0}));

    Tensor expanded = ok(owned(row).expand({2, columns}));
    ok(expanded.copy_from(ok(original.narrow(0, 0, 1))));
    expect_tensor(expanded, join({narrow(whole, 0, 0, 1), row}, 0));
  });
}

TEST_CASE("copy_from reaches no pending call and no other rank", "[ranks2]") {
  const Array whole = pattern({300000}, 0);
  const Array part = pattern({5}, 1);
  const int writer = GENERATE(0, 1);
  on_ranks(2, [&](const ProcessGroup& world) {
    Tensor x = owned(whole);
    Future<Tensor> pending = broadcast(x, 0, world);
    ok(x.copy_from(owned(part)));
    Tensor y = ok(std::move(pending));
    expect_tensor(y, whole);
    if (world.rank() == writer) ok(y.copy_from(owned(part), {9}));
    ok(barrier(world));
    expect_tensor(y, world.rank() == writer ? with_box(whole, part, {9}) : whole);
  });
}

TEST_CASE("A tensor that copy_from wrote is still broadcast without a copy", "[host]") {
  on_ranks(2, [](const ProcessGroup& world) {
    Tensor x = owned(pattern({300000}, 0));
    ok(x.copy_from(owned(pattern({5}, 1))));
    const Tensor y = ok(broadcast(x, 0, world));
    const Tensor address = tensor_of<int64_t>({reinterpret_cast<int64_t>(y.data())});
    const auto both = values_of<int64_t>(ok(all_gather_tensor(address, 0, world)));
    EXPECT(world.backend() != "shm" || both[0] == both[1]);
  });
}

TEST_CASE("A trace takes a result that copy_from wrote for a new input", "[host]") {
  on_ranks(1, [](const ProcessGroup& world) {
    const TraceScope scope;
    Tensor y = ok(all_reduce(owned(pattern({4}, 0)), ReduceOp::kSum, world));
    const void* storage = y.data();
    ok(y.copy_from(owned(pattern({1}, 1))));
    ok(all_reduce(y, ReduceOp::kSum, world));
    EXPECT(y.data() == storage && scope.trace().inputs().size() == 2);
  });
}

TEST_CASE("copy_from refuses what does not fit, and then changes nothing", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup& /*world*/) {
    const Array whole = pattern({4, 6}, 0);
    Tensor x = owned(whole);
    const Tensor part = owned(pattern({2, 3}, 1));
    expect_error(x.copy_from(part, {3, 0}), kRefused, {"[2, 3]", "[4, 6]", "[3, 0]", "dim 0"});
    expect_error(x.copy_from(part, {0, -1}), kRefused, {"dim 1"});
    expect_error(x.copy_from(part, {0, std::numeric_limits<int64_t>::max()}), kRefused, {"dim 1"});
    expect_error(x.copy_from(part, {1}), kRefused, {"an index for each dim"});
    expect_error(x.copy_from(ok(part.select(0, 0))), kRefused, {"numbers of dims"});
    expect_error(x.copy_from(ok(part.to(DType::kFloat16))), kRefused, {"dtypes differ"});
    expect_error(x.copy_from(ok(meta({2, 3}).to(Device::cuda(7)))), kRefused, {"devices differ"});
    expect_error(x.copy_from(meta({2, 3})), kRefused, {"meta tensor"});
    expect_tensor(x, whole);
    Tensor empty = meta({4, 6});
    expect_error(empty.copy_from(part), kRefused, {"meta tensor"});
    Tensor lent = borrowed(whole);
    expect_error(lent.copy_from(part), kRefused, {"borrows"});
  });
}

TEST_CASE("from_bytes copies bytes of any alignment", "[host]") {
  const std::vector<double> values = {1.5, -2, 3, 4};
  std::string bytes(1 + 4 * sizeof(double), '\0');
  std::memcpy(&bytes[1], values.data(), 4 * sizeof(double));
  const Tensor x =
      ok(Tensor::from_bytes(std::string_view(bytes).substr(1), {2, 2}, DType::kFloat64));
  std::ranges::fill(bytes, 'x');
  CHECK((shape_of(x.shape()) == Shape{2, 2} && !x.is_borrowed()));
  CHECK(values_of<double>(ok(Tensor::from_bytes(ok(x.bytes()), {4}, x.dtype()))) == values);
  CHECK(values_of<uint8_t>(ok(Tensor::from_bytes(std::string("a\0b", 3)))) ==
        std::vector<uint8_t>{'a', 0, 'b'});
  CHECK(shape_of(ok(Tensor::from_bytes("")).shape()) == Shape{0});

  expect_error(Tensor::from_bytes("abc", {1}, DType::kInt16), kRefused, {"2 bytes, not 3"});
  expect_error(Tensor::from_bytes("", {int64_t{1} << 50}, DType::kUInt8), kRefused, {"not 0"});
  expect_error(Tensor::from_bytes("\1\2", {2}, DType::kBool), kRefused, {"byte 1 is 2"});
  CHECK(values_of<bool>(ok(Tensor::from_bytes(std::string("\1\0", 2), {2}, DType::kBool))) ==
        std::vector<bool>{true, false});
}

}  // namespace
}  // namespace funcol::test
