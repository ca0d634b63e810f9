// Checks of results. A wrong result is kDataLoss, to set it apart from the library's own errors.
#pragma once

#include <absl/status/status.h>
#include <absl/types/span.h>

#include <cstddef>

#include "base/status.h"
#include "funcol/tensor.h"
#include "workload/array.h"

namespace funcol::tools {

template <class... Parts>
absl::Status wrong_result(const Parts&... parts) {
  return absl::DataLossError(detail::text(parts...));
}

// How floats may differ. By default every bit counts.
struct Leniency {
  bool any_nan = false;
  // Accepts |got - want| <= tolerance * max(1, |want|), if the tolerance is positive.
  double tolerance = 0;
};

// `got` has as many bytes as `want`. The error names the first element to differ, and both values.
absl::Status compare_elements(absl::Span<const std::byte> got, const Array& want,
                              Leniency leniency = {});
absl::Status compare_type(const Tensor& got, DType dtype, const Shape& shape);
// For a call's result, which must also be row-major, on `device` and not a view of borrowed memory.
// A tensor on a GPU is read on its current stream.
absl::Status compare(const Tensor& got, const Array& want, Device device, Leniency leniency = {});

}  // namespace funcol::tools
