#include <algorithm>
#include <cstring>
#include <ios>
#include <ostream>

#include "base/status.h"
#include "funcol/tensor.h"
#include "kernels/copy.h"
#include "tensor/tensor_state.h"

namespace funcol {
namespace {

template <class T>
T load(const std::byte* element) {
  T value;
  std::memcpy(&value, element, sizeof(T));
  return value;
}

std::string element_text(DType dtype, const std::byte* element) {
  using detail::text;
  switch (dtype) {
    case DType::kBool:
      return load<uint8_t>(element) != 0 ? "true" : "false";
    case DType::kUInt8:
      return text(+load<uint8_t>(element));
    case DType::kInt8:
      return text(+load<int8_t>(element));
    case DType::kInt32:
      return text(load<int32_t>(element));
    case DType::kInt64:
      return text(load<int64_t>(element));
    case DType::kFloat16:
      return text(static_cast<float>(load<Float16>(element)));
    case DType::kBFloat16:
      return text(static_cast<float>(load<BFloat16>(element)));
    case DType::kFloat32:
      return text(load<float>(element));
    case DType::kFloat64:
      return text(load<double>(element));
    case DType::kFloat8E4M3:
    case DType::kFloat8E5M2:
      break;
  }
  return text("0x", std::hex, +load<uint8_t>(element));
}

}  // namespace

std::string to_string(const Tensor& tensor) {
  constexpr int64_t kMostShown = 32;
  const detail::TensorState& state = detail::state_of(tensor);
  std::string shown = detail::describe(state.dtype, state.shape) + describe_wrapper(state);
  if (!state.device.is_cpu()) shown += " on " + to_string(state.device);
  if (tensor.is_meta()) return shown + " (meta)";
  if (!state.device.is_cpu() || !check_has_data(state).ok()) return shown;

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
