// Tensor::view.
#include <complex>
#include <numeric>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum DType;
using Halves = std::vector<uint16_t>;

// Counts from 0.
Tensor counting_halves(int64_t rows, int64_t columns) {
  Halves values(rows * columns);
  std::iota(values.begin(), values.end(), 0);
  return ok(tensor_of<uint16_t>(values).reshape({rows, columns}));
}

void expect_layout(const Tensor& tensor, const Shape& shape, const Shape& strides,
                   SourceLocation where = SourceLocation::current()) {
  expect(tensor.shape() == Dims(shape) && tensor.strides() == Dims(strides), "this layout", where);
}

TEST_CASE("A view as another dtype shares the bytes, and rescales the last dim", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup& world) {
    const Tensor x = ok(counting_halves(2, 6).narrow(1, 2, 4));
    const Tensor wide = ok(x.view(kUInt32));
    expect_layout(wide, {2, 2}, {3, 1});
    EXPECT(wide.data() == x.data() && wide.device() == x.device() && !wide.is_contiguous());
    const std::vector<uint32_t> words = {0x30002, 0x50004, 0x90008, 0xb000a};
    EXPECT(values_of<uint32_t>(ok(all_gather_tensor(wide, 0, world))) == words);
    expect_layout(ok(wide.view(kUInt8)), {2, 8}, {12, 1});
    EXPECT(values_of<uint16_t>(ok(wide.view(kUInt16))) == Halves{2, 3, 4, 5, 8, 9, 10, 11});
    EXPECT(ok(counting_halves(2, 6).view(kInt32)).is_contiguous());

    expect_layout(ok(ok(x.transpose(0, 1)).view(kFloat16)), {4, 2}, {1, 6});
    expect_layout(ok(ok(ok(x.select(0, 0)).expand({3, 4})).view(kInt32)), {3, 2}, {0, 1});
    // The stride of a dim of length 1 does not matter.
    expect_layout(ok(ok(ok(x.transpose(0, 1)).narrow(1, 0, 1)).view(kUInt8)), {4, 2}, {2, 1});
    EXPECT(ok(ok(counting_halves(1, 1).reshape({})).view(kInt16)).ndim() == 0);
    EXPECT(ok(ok(x.narrow(0, 1, 0)).view(kInt64)).shape() == Dims({0, 1}));
    EXPECT(values_of<float>(ok(tensor_of<std::complex<float>>({{1, 2}}).view(kFloat32))) ==
           std::vector<float>{1, 2});

    const Tensor shape_only = ok(meta({3, 4}).view(kComplex128));
    EXPECT(shape_only.is_meta() && shape_only.shape() == Dims({3, 1}));
  });
}

TEST_CASE("A view as another dtype is refused where no strides would do", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup& /*world*/) {
    const Tensor x = counting_halves(2, 6);
    expect_error(x.view(kInt64), kRefused, {"uint16[2, 6] as int64", "not a multiple of 4"});
    expect_error(ok(x.transpose(0, 1)).view(kUInt8), kRefused, {"has stride 6, not 1"});
    expect_error(ok(x.narrow(1, 0, 4)).view(kInt64), kRefused, {"the stride of dim 0, 6,"});
    expect_error(ok(x.narrow(1, 1, 2)).view(kInt32), kRefused, {"starts 2 bytes"});
    expect_error(ok(x.narrow(1, 2, 4)).select(0, 0)->view(kComplex64), kRefused,
                 {"starts 4 bytes"});
    expect_error(meta({}).view(kUInt8), kRefused, {"0-d"});
    expect_error(x.view(static_cast<DType>(99)), kRefused, {"not a DType"});

    const Tensor lent = ok(Tensor::from_blob(static_cast<const uint16_t*>(x.data()) + 2, {4},
                                             kUInt16, {.device = test_device()}));
    expect_error(lent.view(kInt64), kRefused, {"not aligned for int64"});
    EXPECT(ok(lent.view(kComplex64)).is_borrowed());
    expect_error(ok(lent.view(kComplex64)).view(kInt64), kRefused, {"not aligned for int64"});
  });
}

TEST_CASE("Writing a tensor or its view as another dtype leaves the other alone", "[host]") {
  Tensor x = ok(Tensor::from_values<uint16_t>({1, 2}, {2}));
  Tensor written = ok(x.view(kUInt32));
  const Tensor kept = written;
  ok(written.write<uint32_t>([](absl::Span<uint32_t> values) { values[0] = 7; }));
  CHECK(values_of<uint16_t>(x) == Halves{1, 2});
  ok(x.write<uint16_t>([](absl::Span<uint16_t> values) { values[0] = 9; }));
  CHECK(values_of<uint32_t>(kept) == std::vector<uint32_t>{0x20001});
}

}  // namespace
}  // namespace funcol::test
