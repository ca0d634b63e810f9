#include <algorithm>
#include <cstring>
#include <ios>
#include <ostream>
#include <type_traits>

#include "base/dtype_dispatch.h"
#include "base/status.h"
#include "funcol/tensor.h"
#include "kernels/copy.h"
#include "tensor/tensor_state.h"

namespace funcol {
namespace {

std::string element_text(DType dtype, const std::byte* element) {
  using detail::text;
  // A bool's byte may hold any value.
  if (dtype == DType::kBool) return *element != std::byte{0} ? "true" : "false";
  return detail::visit_dtype(dtype, [element]<class T>(T value) {
    std::memcpy(&value, element, sizeof(T));
    if constexpr (std::is_arithmetic_v<T>) {
      return text(+value);
    } else if constexpr (is_float8(kDTypeOf<T>)) {
      return text("0x", std::hex, +value.bits);
    } else if constexpr (is_complex(kDTypeOf<T>)) {
      return text(value.real, std::showpos, value.imag, "i");
    } else {
      return text(static_cast<float>(value));
    }
  });
}

}  // namespace

std::string to_string(const Tensor& tensor) {
  constexpr int64_t kMostShown = 32;
  const detail::TensorState& state = detail::state_of(tensor);
  std::string shown = detail::describe(state.dtype, state.shape) + describe_wrapper(state);
  if (!state.device.is_cpu()) shown += " on " + to_string(state.device);
  if (tensor.is_meta()) return shown + " (meta)";
  if (!state.device.is_cpu()) return shown;

  const detail::View view = whole_view(state);
  const int64_t size = element_size(state.dtype);
  shown += " {";
  for (int64_t index = 0; index < std::min(state.numel, kMostShown); ++index) {
    const std::byte* element = run_at(detail::Piece::of(view), index * size).data();
    shown += (index == 0 ? "" : ", ") + element_text(state.dtype, element);
  }
  return shown + (state.numel > kMostShown ? ", ...}" : "}");
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  return out << to_string(tensor);
}

}  // namespace funcol
