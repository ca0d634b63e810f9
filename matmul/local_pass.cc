#include "local_pass.h"

#include <cstdint>

#include "base/status.h"
#include "funcol/detail/derived_result.h"

namespace funcol::detail {

absl::StatusOr<Tensor> ready_for_pass(const Tensor& tensor, DType dtype, Stream stream) {
  if (tensor.is_meta()) return invalid("a meta tensor has no data");
  tensor.use_on(stream);
  FUNCOL_ASSIGN_OR_RETURN(const Tensor cast, tensor.unwrapped().to(dtype));
  const bool aligned = cast.device().is_cpu() || reinterpret_cast<uintptr_t>(cast.data()) % 16 == 0;
  return aligned ? cast.contiguous() : cast.clone();
}

absl::Status write_from(Tensor& target, absl::Span<const Tensor> sources, Writer function) {
  if (target.device().is_cpu()) {
    return target.write_bytes([&](absl::Span<std::byte> bytes) { return function(bytes.data()); });
  }
  FUNCOL_ASSIGN_OR_RETURN(void* out, target.mutable_data());
  for (const Tensor& source : sources) FUNCOL_RETURN_IF_ERROR(derive_result(target, source));
  return function(static_cast<std::byte*>(out));
}

absl::StatusOr<Tensor> make_from(absl::Span<const Tensor> sources, Dims shape, DType dtype,
                                 Stream stream, Writer function) {
  FUNCOL_ASSIGN_OR_RETURN(Tensor made, Tensor::empty(shape, dtype, {sources[0].device(), stream}));
  FUNCOL_RETURN_IF_ERROR(write_from(made, sources, function));
  return made;
}

}  // namespace funcol::detail
