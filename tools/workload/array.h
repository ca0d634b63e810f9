#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "funcol/process_group/dtype.h"

namespace funcol::tools {

using Shape = std::vector<int64_t>;

int64_t product(absl::Span<const int64_t> lengths);
// As `product`, for a shape that may have negative lengths or be absurdly large.
absl::StatusOr<int64_t> checked_count(absl::Span<const int64_t> shape);
// Such as "[2, 3]".
std::string shape_text(absl::Span<const int64_t> shape);

static_assert(std::endian::native == std::endian::little, "elements are read as their low bytes");

// An element's bits, widened with zeros.
inline uint64_t load_bits(const std::byte* element, int64_t size) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, size);
  return bits;
}

// The value of an integer's low bits.
constexpr int64_t integer_value(uint64_t bits, DType dtype) {
  if (dtype == DType::kInt8) return static_cast<int8_t>(bits);
  if (dtype == DType::kInt32) return static_cast<int32_t>(bits);
  return dtype == DType::kInt64 ? static_cast<int64_t>(bits) : static_cast<uint8_t>(bits);
}

// Row-major elements in plain memory: what a case gives and expects, kept apart from Tensor.
struct Array {
  DType dtype = DType::kUInt8;
  Shape shape = {};
  std::vector<std::byte> bytes = {};

  static Array zeros(DType dtype, const Shape& shape);

  int64_t count() const { return std::ssize(bytes) / element_size(dtype); }
  uint64_t bits(int64_t index) const {
    return load_bits(&bytes[index * element_size(dtype)], element_size(dtype));
  }
  void set_bits(int64_t index, uint64_t bits) {
    std::memcpy(&bytes[index * element_size(dtype)], &bits, element_size(dtype));
  }

  friend bool operator==(const Array&, const Array&) = default;
};

// Calls `body` with a zero of the unsigned type that is as wide as `dtype`, for fast loops.
template <class Body>
void with_word_of(DType dtype, Body body) {
  const int64_t size = element_size(dtype);
  if (size == 1) return body(uint8_t{});
  if (size == 2) return body(uint16_t{});
  if (size == 4) return body(uint32_t{});
  return body(uint64_t{});
}

}  // namespace funcol::tools
