// The parameters of the kernel that copies one view into another of the same length.
#pragma once

#include <optional>

#include "kernels/view.h"
#include "nccl/kernel_parameters.h"

namespace funcol::detail::nccl {

// For a source that converts.
ConvertParameters plan_convert(const View& source, const View& target);

// For a source that does not convert. plan_transpose is empty unless it is faster than plan_copy.
CopyParameters plan_copy(const View& source, const View& target);
std::optional<TransposeParameters> plan_transpose(const View& source, const View& target);

}  // namespace funcol::detail::nccl
