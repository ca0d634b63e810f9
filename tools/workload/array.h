#pragma once

#include <absl/numeric/int128.h>
#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "base/dtype_dispatch.h"
#include "base/lists.h"
#include "funcol/process_group/dtype.h"

namespace funcol::tools {

using detail::bracketed;
using detail::scalar_dtype;
using Shape = std::vector<int64_t>;

int64_t product(absl::Span<const int64_t> lengths);
// As `product`, for a shape that may have negative lengths or be absurdly large.
absl::StatusOr<int64_t> checked_count(absl::Span<const int64_t> shape);

static_assert(std::endian::native == std::endian::little, "elements are read as their low bytes");

// A complex element is two scalars, its real and imaginary parts. Any other element is one.
constexpr int64_t scalars_in(DType dtype) { return is_complex(dtype) ? 2 : 1; }
constexpr int64_t scalar_size(DType dtype) { return element_size(scalar_dtype(dtype)); }

// A scalar's bits, widened with zeros.
inline uint64_t load_bits(const std::byte* element, int64_t size) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, size);
  return bits;
}

// The value of an integer or a bool, from its bits widened with zeros. No 64-bit type holds both
// the signed and the unsigned values.
inline absl::int128 integer_value(uint64_t bits, DType dtype) {
  if (detail::kind_of(dtype) != detail::DTypeKind::kSigned) return bits;
  const int64_t unused_bits = 64 - 8 * element_size(dtype);
  return static_cast<int64_t>(bits << unused_bits) >> unused_bits;
}

// Row-major elements in plain memory: what a case gives and expects, kept apart from Tensor.
struct Array {
  DType dtype = DType::kUInt8;
  Shape shape = {};
  std::vector<std::byte> bytes = {};

  static Array zeros(DType dtype, const Shape& shape);

  int64_t count() const { return std::ssize(bytes) / element_size(dtype); }
  int64_t scalar_count() const { return count() * scalars_in(dtype); }
  // Of the scalar at `index`.
  uint64_t bits(int64_t index) const {
    return load_bits(&bytes[index * scalar_size(dtype)], scalar_size(dtype));
  }
  void set_bits(int64_t index, uint64_t bits) {
    std::memcpy(&bytes[index * scalar_size(dtype)], &bits, scalar_size(dtype));
  }

  friend bool operator==(const Array&, const Array&) = default;
};

}  // namespace funcol::tools
