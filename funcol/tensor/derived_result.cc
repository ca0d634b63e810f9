#include "funcol/detail/derived_result.h"

#include "runtime/device_queue.h"
#include "tensor/tensor_state.h"

namespace funcol::detail {

absl::Status derive_result(const Tensor& result, const Tensor& source) {
  if (source.is_meta()) return absl::OkStatus();
  Memory& read = *state_of(source).memory;
  if (!result.is_meta()) note_derived(read, *state_of(result).memory);
  return collect_error_in(read);
}

}  // namespace funcol::detail
