#include "workload/array.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/status.h"
#include "funcol/tensor.h"

namespace funcol::tools {

int64_t product(absl::Span<const int64_t> lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), int64_t{1}, std::multiplies<>());
}

absl::StatusOr<int64_t> checked_count(absl::Span<const int64_t> shape) {
  // Leaves room to multiply by an element's size and by a number of ranks.
  constexpr int64_t kLargest = int64_t{1} << 40;
  if (std::ssize(shape) > kMaxDims) {
    return detail::invalid("a shape has ", shape.size(), " dims, and the limit is ", kMaxDims);
  }
  int64_t span = 1;
  for (const int64_t length : shape) {
    if (length < 0) return detail::invalid("shape ", bracketed(shape), " has a negative length");
    if (length > kLargest / span) {
      return detail::invalid("shape ", bracketed(shape), " is too large");
    }
    span *= std::max<int64_t>(length, 1);
  }
  return product(shape);
}

Array Array::zeros(DType dtype, const Shape& shape) {
  return {dtype, shape, std::vector<std::byte>(product(shape) * element_size(dtype))};
}

}  // namespace funcol::tools
