#include "support/array.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>

#include "base/status.h"

namespace funcol::test {
namespace {

using detail::text;

int64_t product(Dims lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), int64_t{1}, std::multiplies());
}

int64_t count_before(const Array& array, int dim) { return product(Dims(array.shape).first(dim)); }
int64_t count_from(const Array& array, int dim) { return product(Dims(array.shape).subspan(dim)); }

void append(Array& to, const Array& from, int64_t start, int64_t count) {
  to.values.insert(to.values.end(), from.values.begin() + start,
                   from.values.begin() + start + count);
}

}  // namespace

Array pattern(const Shape& shape, int seed) {
  Array array{shape, std::vector<float>(product(shape))};
  uint32_t state = static_cast<uint32_t>(seed) * 2654435761U;
  for (float& value : array.values) {
    state = state * 1664525U + 1013904223U;
    value = static_cast<float>(state >> 20);
  }
  return array;
}

std::vector<Array> patterns(int count, const Shape& shape, int seed) {
  std::vector<Array> arrays(count);
  for (int rank = 0; rank < count; ++rank) arrays[rank] = pattern(shape, seed * count + rank);
  return arrays;
}

Array sum(const std::vector<Array>& terms) {
  Array total = terms.front();
  for (const Array& term : absl::MakeConstSpan(terms).subspan(1)) {
    std::ranges::transform(total.values, term.values, total.values.begin(), std::plus());
  }
  return total;
}

Array join(const std::vector<Array>& parts, int dim) {
  Array whole{parts.front().shape, {}};
  whole.shape[dim] = 0;
  for (const Array& part : parts) whole.shape[dim] += part.shape[dim];
  for (int64_t row = 0; row < count_before(whole, dim); ++row) {
    for (const Array& part : parts) {
      append(whole, part, row * count_from(part, dim), count_from(part, dim));
    }
  }
  return whole;
}

Array narrow(const Array& array, int dim, int64_t start, int64_t length) {
  Array part{array.shape, {}};
  part.shape[dim] = length;
  const int64_t step = count_from(array, dim + 1);
  for (int64_t row = 0; row < count_before(array, dim); ++row) {
    append(part, array, (row * array.shape[dim] + start) * step, length * step);
  }
  return part;
}

Array chunk(const Array& array, int dim, int index, int count) {
  const int64_t length = array.shape[dim] / count;
  return narrow(array, dim, index * length, length);
}

Array as_strided(const Array& array, const Shape& shape, const Shape& strides, int64_t offset) {
  Array view{shape, std::vector<float>(product(shape))};
  for (int64_t index = 0; index < std::ssize(view.values); ++index) {
    int64_t source = offset;
    int64_t rest = index;
    for (size_t dim = shape.size(); dim-- > 0; rest /= shape[dim]) {
      source += rest % shape[dim] * strides[dim];
    }
    view.values[index] = array.values.at(source);
  }
  return view;
}

Tensor owned(const Array& array) {
  return ok(ok(Tensor::from_values<float>(array.values, array.shape)).to(test_device()));
}

Tensor borrowed(const Array& array) {
  if (!test_device().is_cpu()) {
    const Tensor lender = owned(array);
    return ok(Tensor::from_blob(lender.data(), array.shape, DType::kFloat32,
                                {.device = test_device(), .deleter = [lender] {}}));
  }
  auto memory = std::make_shared<std::vector<float>>(array.values);
  // The deleter spoils the values, so that a read after it shows.
  const auto deleter = [memory] { std::ranges::fill(*memory, -1.0F); };
  return ok(Tensor::from_blob(memory->data(), array.shape, DType::kFloat32, {.deleter = deleter}));
}

Tensor meta(const Shape& shape, DType dtype) {
  return ok(Tensor::meta(shape, dtype, test_device()));
}

void expect_tensor(const Tensor& tensor, const Array& expected, SourceLocation where) {
  const std::string shape = absl::StrJoin(expected.shape, ", ");
  if (tensor.shape() != Dims(expected.shape) || tensor.device() != test_device()) {
    expect(false, text("shape [", shape, "] on ", test_device(), ", but got ", tensor), where);
  }
  const std::vector<float> values = values_of<float>(tensor, where);
  const auto [got, wanted] = std::ranges::mismatch(values, expected.values);
  if (wanted == expected.values.end()) return;
  const auto index = got - values.begin();
  expect(false, text(*wanted, " at element ", index, " of [", shape, "], but got ", *got), where);
}

void expect_tensors(const std::vector<Tensor>& tensors, const std::vector<Array>& expected,
                    SourceLocation where) {
  expect(tensors.size() == expected.size(),
         text(expected.size(), " tensors, but got ", tensors.size()), where);
  for (size_t index = 0; index < tensors.size(); ++index) {
    expect_tensor(tensors[index], expected[index], where);
  }
}

void expect_usable(const ProcessGroup& group, SourceLocation where) {
  const std::vector<Array> inputs = patterns(group.size(), {7}, where.line());
  const Future<Tensor> total = all_reduce(owned(inputs[group.rank()]), ReduceOp::kSum, group);
  expect_tensor(ok(total, where), sum(inputs), where);
  ok(group.status(), where);
}

}  // namespace funcol::test
