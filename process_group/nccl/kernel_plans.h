// The parameters of the kernel that copies one view into another of the same length.
#pragma once

#include <optional>

#include "kernels/view.h"
#include "nccl/kernel_parameters.h"

namespace funcol::detail::nccl {

// For a source that converts.
ConvertParameters plan_convert(const View& source, const View& target);

// For one that does not. There is a transposition only where it is the faster of the two.
CopyParameters plan_copy(const View& source, const View& target);
std::optional<TransposeParameters> plan_transpose(const View& source, const View& target);

}  // namespace funcol::detail::nccl
