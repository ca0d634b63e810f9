#include <utility>

#include "base/status.h"
#include "funcol/tensor.h"
#include "tensor/tensor_state.h"

namespace funcol {

using detail::state_of;
using detail::TensorState;

absl::StatusOr<Tensor> concatenate(absl::Span<const Tensor> parts, int dim, Stream stream) {
  if (parts.empty()) return detail::invalid("there are no tensors to concatenate");
  const TensorState& first = state_of(parts[0]);
  FUNCOL_ASSIGN_OR_RETURN(dim, detail::normalize_dim(dim, first.ndim()));
  detail::DimVector shape = first.shape;
  shape[dim] = 0;
  for (const Tensor& part : parts) {
    const TensorState& state = state_of(part);
    FUNCOL_RETURN_IF_ERROR(check_has_data(state));
    detail::DimVector rest = state.shape;
    if (state.ndim() == first.ndim()) rest[dim] = shape[dim];
    if (rest != shape || state.dtype != first.dtype || state.device != first.device ||
        !detail::same_wrapper(state, first) ||
        __builtin_add_overflow(shape[dim], state.shape[dim], &shape[dim])) {
      return detail::invalid("cannot concatenate ", describe(first), " and ", describe(state),
                             " along dim ", dim);
    }
  }

  // With `dim` first, each part is one run of the result.
  std::swap(shape[0], shape[dim]);
  FUNCOL_ASSIGN_OR_RETURN(Tensor joined, Tensor::empty(shape, first.dtype, {first.device, stream}));
  int64_t offset = 0;
  for (const Tensor& part : parts) {
    if (part.numel() == 0) continue;
    part.use_on(stream);
    FUNCOL_ASSIGN_OR_RETURN(const Tensor turned, part.transpose(0, dim));
    FUNCOL_RETURN_IF_ERROR(pack_into(whole_view(state_of(turned)), state_of(joined), offset));
    offset += part.nbytes();
  }
  FUNCOL_ASSIGN_OR_RETURN(joined, joined.wrapped(first.wrapper).transpose(0, dim));
  return joined.contiguous();
}

}  // namespace funcol
