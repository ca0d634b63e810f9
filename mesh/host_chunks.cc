#include "host_chunks.h"

#include <algorithm>
#include <array>

#include "base/status.h"
#include "kernels/copy.h"
#include "tensor/tensor_state.h"

namespace funcol::detail {

absl::Status read_in_chunks(const Tensor& tensor, DType dtype,
                            absl::FunctionRef<void(absl::Span<const std::byte>)> visit) {
  FUNCOL_RETURN_IF_ERROR(check_has_data(state_of(tensor)));
  if (tensor.device().is_cpu()) {
    alignas(std::max_align_t) std::array<std::byte, 8192> chunk;
    View view = whole_view(state_of(tensor));
    view.convert({tensor.dtype(), dtype});
    for (int64_t from = 0; from < view.bytes; from += std::ssize(chunk)) {
      const int64_t bytes = std::min<int64_t>(std::ssize(chunk), view.bytes - from);
      pack(Piece::of(view), from, bytes, chunk.data());
      visit({chunk.data(), static_cast<size_t>(bytes)});
    }
    return absl::OkStatus();
  }
  if (tensor.numel() == 0) return absl::OkStatus();
  // Bounds the host memory that a GPU's tensor takes.
  constexpr int64_t kElementsAtOnce = int64_t{4} << 20;
  FUNCOL_ASSIGN_OR_RETURN(const Tensor flat, tensor.reshape({-1}));
  for (int64_t from = 0; from < flat.numel(); from += kElementsAtOnce) {
    FUNCOL_ASSIGN_OR_RETURN(Tensor part,
                            flat.narrow(0, from, std::min(kElementsAtOnce, flat.numel() - from)));
    FUNCOL_ASSIGN_OR_RETURN(part, part.to(Device::cpu()));
    FUNCOL_RETURN_IF_ERROR(read_in_chunks(part, dtype, visit));
  }
  return absl::OkStatus();
}

}  // namespace funcol::detail
