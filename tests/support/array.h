// The serial model that results are checked against, and the ways in and out of a Tensor.
#pragma once

#include <cstdint>
#include <vector>

#include "funcol/funcol.h"
#include "support/checks.h"
#include "support/platform.h"

namespace funcol::test {

using Shape = std::vector<int64_t>;

// Row-major float32 values.
struct Array {
  Shape shape;
  std::vector<float> values;
};

// Whole numbers below 4096, so that sums are exact, which vary with the seed and the position.
Array pattern(const Shape& shape, int seed);
// One pattern for each of `count` ranks.
std::vector<Array> patterns(int count, const Shape& shape, int seed = 0);

Array sum(const std::vector<Array>& terms);
Array join(const std::vector<Array>& parts, int dim);
Array narrow(const Array& array, int dim, int64_t start, int64_t length);
// Part `index` of `count` equal ones.
Array chunk(const Array& array, int dim, int index, int count);
// The values at `offset` plus each index times `strides`.
Array as_strided(const Array& array, const Shape& shape, const Shape& strides, int64_t offset = 0);

// Tensors from here on are on test_device().

// A tensor in funcol's memory.
Tensor owned(const Array& array);
// A tensor in other memory, which its deleter frees.
Tensor borrowed(const Array& array);
Tensor meta(const Shape& shape, DType dtype = DType::kFloat32);

void expect_tensor(const Tensor& tensor, const Array& expected,
                   SourceLocation where = SourceLocation::current());
void expect_tensors(const std::vector<Tensor>& tensors, const std::vector<Array>& expected,
                    SourceLocation where = SourceLocation::current());

// One all_reduce on `group`, which must be right.
void expect_usable(const ProcessGroup& group, SourceLocation where = SourceLocation::current());

// A 1-d tensor.
template <Element T>
Tensor tensor_of(absl::Span<const T> values) {
  return ok(ok(Tensor::from_values<T>(values, {std::ssize(values)})).to(test_device()));
}

template <Element T>
std::vector<T> values_of(const Tensor& tensor, SourceLocation where = SourceLocation::current()) {
  return ok(tensor.to_vector<T>(), where);
}

inline Shape shape_of(Dims dims) { return {dims.begin(), dims.end()}; }

}  // namespace funcol::test
