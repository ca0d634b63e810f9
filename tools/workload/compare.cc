#include "workload/compare.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "workload/float_format.h"

namespace funcol::tools {
namespace {

bool acceptable(uint64_t got, uint64_t want, DType dtype, Leniency leniency) {
  if (got == want) return true;
  if (!is_real(dtype)) return false;
  const FloatFormat format = float_format(dtype);
  if (format.magnitude(want) >= format.infinity()) {
    return leniency.any_nan && format.magnitude(want) > format.infinity() &&
           format.magnitude(got) > format.infinity();
  }
  const double wanted = decode_float(want, format);
  return leniency.tolerance > 0 && std::abs(decode_float(got, format) - wanted) <=
                                       leniency.tolerance * std::max(1.0, std::abs(wanted));
}

Shape position_of(int64_t index, const Shape& shape) {
  Shape position(shape.size());
  for (size_t dim = shape.size(); dim-- > 0; index /= shape[dim])
    position[dim] = index % shape[dim];
  return position;
}

// Such as "-3" or "1.5 (0x3fc00000)".
std::string element_text(uint64_t bits, DType dtype) {
  if (is_float8(dtype)) return absl::StrFormat("0x%02x", bits);
  if (!is_real(dtype)) return detail::text(integer_value(bits, dtype));
  return absl::StrFormat("%.*g (0x%0*x)", dtype == DType::kFloat64 ? 17 : 9,
                         decode_float(bits, float_format(dtype)), 2 * element_size(dtype), bits);
}

}  // namespace

absl::Status compare_elements(absl::Span<const std::byte> got, const Array& want,
                              Leniency leniency) {
  if (got.empty() || std::memcmp(got.data(), want.bytes.data(), got.size()) == 0) {
    return absl::OkStatus();
  }
  const DType dtype = scalar_dtype(want.dtype);
  const int64_t size = element_size(dtype);
  const int64_t count = want.scalar_count();
  int64_t wrong = 0;
  std::string first;
  for (int64_t index = 0; index < count; ++index) {
    const uint64_t bits = load_bits(&got[index * size], size);
    if (acceptable(bits, want.bits(index), dtype, leniency) || wrong++ > 0) continue;
    const char* part = index % 2 == 0 ? "the real part of " : "the imaginary part of ";
    first = detail::text(is_complex(want.dtype) ? part : "", "element ",
                         bracketed(position_of(index / scalars_in(want.dtype), want.shape)), " of ",
                         want.dtype, bracketed(want.shape), " is ", element_text(bits, dtype),
                         ", expected ", element_text(want.bits(index), dtype));
  }
  if (wrong == 0) return absl::OkStatus();
  return wrong_result(first, " (", wrong, " of ", count, " wrong)");
}

absl::Status compare_type(const Tensor& got, DType dtype, const Shape& shape) {
  if (got.dtype() == dtype && got.shape() == Dims(shape)) return absl::OkStatus();
  return wrong_result("got ", got.dtype(), bracketed(got.shape()), ", expected ", dtype,
                      bracketed(shape));
}

absl::Status compare(const Tensor& got, const Array& want, Device device, Leniency leniency) {
  FUNCOL_RETURN_IF_ERROR(compare_type(got, want.dtype, want.shape));
  if (got.is_meta()) return wrong_result("got a meta tensor, expected one with data");
  if (!got.is_contiguous()) return wrong_result("got a tensor that is not row-major");
  if (got.is_borrowed()) return wrong_result("got a view of borrowed memory");
  if (got.device() != device) {
    return wrong_result("got a tensor on ", got.device(), ", expected one on ", device);
  }
  FUNCOL_ASSIGN_OR_RETURN(const Tensor on_host, got.to(Device::cpu()));
  FUNCOL_ASSIGN_OR_RETURN(const auto bytes, on_host.bytes());
  return compare_elements(bytes, want, leniency);
}

}  // namespace funcol::tools
