// Not part of the API.
#pragma once

#include <absl/status/status.h>

#include "funcol/tensor.h"

namespace funcol::detail {

// For code that computes `result` from `source` through their pointers. If `wait_on` handed out
// `source` and its call has failed, gives that error; if it fails later, `result` has the error
// too. A graph that is being captured on the source's current stream keeps the source.
absl::Status derive_result(const Tensor& result, const Tensor& source);

}  // namespace funcol::detail
