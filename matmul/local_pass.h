// Runs a pass on whichever device holds its tensors.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstddef>

#include "funcol/tensor.h"
#include "gpu/gpu.h"
#include "host/host.h"

namespace funcol::detail {

inline const std::byte* bytes_of(const Tensor& tensor) {
  return static_cast<const std::byte*>(tensor.data());
}

// The tensor or a copy, with no wrapper, laid out as passes.h asks, and in use on `stream`.
absl::StatusOr<Tensor> ready_for_pass(const Tensor& tensor, DType dtype, Stream stream);

// Lends the row-major storage of `target` to `function`, which writes it from `sources`.
using Writer = absl::FunctionRef<absl::Status(std::byte* out)>;
absl::Status write_from(Tensor& target, absl::Span<const Tensor> sources, Writer function);
// The same for a new tensor on the sources' device.
absl::StatusOr<Tensor> make_from(absl::Span<const Tensor> sources, Dims shape, DType dtype,
                                 Stream stream, Writer function);

template <class Pass>
absl::Status run_pass(const Pass& pass, const Tensor& over, Stream stream) {
  if (!over.device().is_cpu())
    return gpu::launch(Pass::kKernel, &pass, over.numel(), over.device(), stream);
  host::run(pass);
  return absl::OkStatus();
}

}  // namespace funcol::detail
