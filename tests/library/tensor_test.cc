#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "support/array.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

using Ints = std::vector<int>;

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();

template <class T>
concept GivesValues = requires { std::declval<T>().template values<float>()->data(); };
template <class T>
concept GivesMutableValues =
    requires { std::declval<T>().template mutable_values<float>()->data(); };
template <class T>
concept GivesBytes = requires { std::declval<T>().bytes()->data(); };
static_assert(GivesValues<const Tensor&> && !GivesValues<Tensor>);
static_assert(GivesBytes<const Tensor&> && !GivesBytes<Tensor>);
static_assert(GivesMutableValues<Tensor&> && !GivesMutableValues<Tensor> &&
              !GivesMutableValues<const Tensor&>);

// 0 to 11 in three rows.
Tensor matrix() {
  Ints values(12);
  std::iota(values.begin(), values.end(), 0);
  return ok(Tensor::from_values<int>(values, {3, 4}));
}

Ints ints(const absl::StatusOr<Tensor>& tensor) { return values_of<int>(ok(tensor)); }

template <class T>
bool refused(const absl::StatusOr<T>& outcome) {
  return absl::IsInvalidArgument(outcome.status());
}

TEST_CASE("A new tensor is row-major, and says what it is", "[host]") {
  const Tensor x = ok(Tensor::zeros({2, 3, 4}, DType::kFloat64));
  CHECK(shape_of(x.shape()) == Shape{2, 3, 4});
  CHECK(shape_of(x.strides()) == Shape{12, 4, 1});
  CHECK((x.ndim() == 3 && x.numel() == 24 && x.nbytes() == 192 && x.device().is_cpu()));
  CHECK((x.is_contiguous() && !x.is_meta() && !x.is_borrowed()));
  CHECK(values_of<double>(x) == std::vector<double>(24, 0.0));
  CHECK(ok(Tensor::empty({}, DType::kInt8)).numel() == 1);
  CHECK(ok(Tensor::empty(Shape(kMaxDims, 1), DType::kInt8)).ndim() == kMaxDims);
}

TEST_CASE("zeros clears memory that was used before", "[host]") {
  const Shape shape = {1 << 18};
  for (int round = 0; round < 3; ++round) {
    (void)owned(pattern(shape, round));
    CHECK((values_of<float>(ok(Tensor::zeros(shape, DType::kFloat32))) ==
           std::vector<float>(1 << 18)));
  }
}

TEST_CASE("A meta tensor has a shape and no data", "[host]") {
  Tensor x = ok(Tensor::meta({int64_t{1} << 40, 4}, DType::kFloat32));
  CHECK((x.is_meta() && x.data() == nullptr && x.numel() == int64_t{1} << 42));
  CHECK(ok(x.transpose(0, 1)).is_meta());
  CHECK(refused(x.values<float>()));
  CHECK(refused(x.mutable_values<float>()));
  CHECK((Tensor().is_meta() && shape_of(Tensor().shape()) == Shape{0}));
}

TEST_CASE("Impossible shapes are refused, and impossible sizes are errors", "[host]") {
  CHECK(refused(Tensor::empty({2, -1}, DType::kInt8)));
  CHECK(refused(Tensor::empty(Shape(kMaxDims + 1, 1), DType::kInt8)));
  CHECK(refused(Tensor::empty({2}, static_cast<DType>(99))));
  CHECK(refused(Tensor::empty({int64_t{1} << 32, int64_t{1} << 32}, DType::kInt8)));
  CHECK(refused(Tensor::empty({int64_t{1} << 61}, DType::kFloat64)));
  CHECK(refused(Tensor::meta({kLargest, 2}, DType::kInt8)));
  CHECK(refused(Tensor::from_values<int>({1, 2, 3}, {2, 2})));
  CHECK(refused(matrix().expand({kLargest, 3, 4})));
  CHECK(absl::IsResourceExhausted(Tensor::empty({int64_t{1} << 60}, DType::kInt8).status()));
  CHECK(absl::IsResourceExhausted(Tensor::empty({kLargest}, DType::kInt8).status()));
}

TEST_CASE("Views share storage and show the right elements", "[host]") {
  const Tensor x = matrix();
  CHECK(ints(x.narrow(-1, 1, 2)) == Ints{1, 2, 5, 6, 9, 10});
  CHECK(ints(x.slice(1, 0, 4, 3)) == Ints{0, 3, 4, 7, 8, 11});
  CHECK(ints(x.slice(0, 1, 3, kLargest)) == Ints{4, 5, 6, 7});
  CHECK(ints(x.narrow(0, 3, 0)).empty());
  CHECK(ints(x.select(1, 2)) == Ints{2, 6, 10});
  CHECK(ints(x.transpose(0, -1)) == Ints{0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11});
  CHECK(ints(ok(x.reshape({2, -1, 2})).permute({2, 0, 1})) ==
        Ints{0, 2, 4, 6, 8, 10, 1, 3, 5, 7, 9, 11});
  CHECK(ints(ok(ok(x.select(1, 0)).unsqueeze(-1)).expand({-1, 2})) == Ints{0, 0, 4, 4, 8, 8});
  CHECK(shape_of(ok(x.expand({2, 3, 4})).strides()) == Shape{0, 4, 1});
  CHECK(ok(x.select(0, 1)).data() == static_cast<const int*>(x.data()) + 4);
  CHECK(ok(x.reshape({12})).data() == x.data());
  CHECK(ok(x.contiguous()).data() == x.data());
  CHECK(ok(x.clone()).data() != x.data());
}

TEST_CASE("A strided view gives no span until it is made contiguous", "[host]") {
  const Tensor x = ok(matrix().transpose(0, 1));
  CHECK(!x.is_contiguous());
  expect_error(x.values<int>(), kRefused, {"contiguous"});
  const Tensor dense = ok(x.contiguous());
  CHECK(ok(dense.values<int>())[1] == 4);
  CHECK(ints(x.reshape({-1})) == ints(x));
  expect_error(dense.values<float>(), kRefused, {"int32", "float32"});
}

TEST_CASE("Bad views are refused", "[host]") {
  const Tensor x = matrix();
  CHECK(refused(x.narrow(2, 0, 1)));
  CHECK(refused(x.narrow(0, 2, 2)));
  CHECK(refused(x.narrow(0, 1, kLargest)));
  CHECK(refused(x.narrow(0, 1, -1)));
  CHECK(refused(x.slice(0, 2, 1)));
  CHECK(refused(x.slice(0, 0, 3, 0)));
  CHECK(refused(x.select(0, 3)));
  CHECK(refused(x.select(0, kLargest)));
  CHECK(refused(x.unsqueeze(3)));
  CHECK(refused(x.transpose(0, -3)));
  CHECK(refused(x.permute({0, 0})));
  CHECK(refused(x.permute({0})));
  CHECK(refused(x.expand({6, 4})));
  CHECK(refused(x.expand({4})));
  CHECK(refused(x.expand({-1, 3, 4})));
  CHECK(refused(x.reshape({5, -1})));
  CHECK(refused(x.reshape({-1, -1})));
  CHECK(refused(x.reshape({0, -1})));
  CHECK(refused(ok(Tensor::empty(Shape(kMaxDims, 1), DType::kInt8)).unsqueeze(0)));
}

TEST_CASE("Writing one tensor never changes another, and copies only when it must", "[host]") {
  const Array array = pattern({2, GENERATE(3, 100000)}, 0);
  Tensor x = owned(array);
  const void* storage = x.data();
  CHECK(ok(x.mutable_data()) == storage);

  Tensor copy = x;
  Tensor row = ok(x.select(0, 1));
  ok(copy.mutable_values<float>())[0] = -1;
  ok(row.mutable_values<float>())[0] = -2;
  expect_tensor(x, array);
  CHECK((values_of<float>(copy)[0] == -1 && values_of<float>(copy)[1] == array.values[1]));
  CHECK(values_of<float>(row).back() == array.values.back());
  CHECK(ok(x.mutable_data()) == storage);

  const Tensor view = ok(x.narrow(1, 0, 1));
  ok(x.mutable_bytes())[3] = std::byte{0xff};
  expect_tensor(view, narrow(array, 1, 0, 1));
}

TEST_CASE("Writing an expanded tensor changes one element", "[host]") {
  Tensor x = ok(tensor_of<int>({7}).expand({3}));
  ok(x.mutable_values<int>())[1] = 8;
  CHECK(ints(x) == Ints{7, 8, 7});
}

TEST_CASE("from_blob borrows, is never written, and runs its deleter once after the last view",
          "[host]") {
  const Ints memory = {0, 1, 2, 3, 4, 5};
  int deletions = 0;
  Tensor x = ok(Tensor::from_blob(memory.data(), {3, 2}, DType::kInt32,
                                  {.strides = {1, 3}, .deleter = [&] { ++deletions; }}));
  CHECK((x.is_borrowed() && x.data() == memory.data()));
  CHECK(ints(x) == Ints{0, 3, 1, 4, 2, 5});
  Tensor column = ok(x.select(1, 1));
  expect_error(column.mutable_values<int>(), kRefused, {"borrow"});
  const Tensor clone = ok(x.clone());
  CHECK(!clone.is_borrowed());
  x = Tensor();
  CHECK(deletions == 0);
  column = Tensor();
  CHECK(deletions == 1);
}

TEST_CASE("A refused from_blob does not run its deleter", "[host]") {
  const int64_t memory[2] = {};
  bool deleted = false;
  const auto borrow = [&](const void* data, const Shape& shape, const Shape& strides) {
    return Tensor::from_blob(data, shape, DType::kInt64,
                             {.strides = strides, .deleter = [&] { deleted = true; }});
  };
  CHECK(refused(borrow(nullptr, {2}, {})));
  CHECK(refused(borrow(memory, {-2}, {})));
  CHECK(refused(borrow(memory, {2}, {1, 1})));
  CHECK(refused(borrow(memory, {3}, {kLargest})));
  CHECK(!deleted);
  CHECK(ok(borrow(nullptr, {0}, {})).numel() == 0);
}

TEST_CASE("A tensor prints its dtype, shape and first elements", "[host]") {
  CHECK(to_string(owned({{2, 2}, {1, 2, 3, 4}})) == "float32[2, 2] {1, 2, 3, 4}");
  CHECK(to_string(ok(matrix().select(1, 1))) == "int32[3] {1, 5, 9}");
  CHECK(to_string(tensor_of<int8_t>({65, -1})) == "int8[2] {65, -1}");
  CHECK(to_string(tensor_of<int16_t>({-32768})) == "int16[1] {-32768}");
  CHECK(to_string(tensor_of<uint64_t>({UINT64_MAX})) == "uint64[1] {18446744073709551615}");
  CHECK(to_string(owned(pattern({100000}, 0))).size() < 500);
  CHECK(contains(to_string(ok(Tensor::meta({5}, DType::kBool))), "bool[5]"));
}

}  // namespace
}  // namespace funcol::test
