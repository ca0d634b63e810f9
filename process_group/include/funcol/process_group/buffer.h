#pragma once

#include <cstdint>
#include <iterator>
#include <type_traits>

#include "funcol/process_group/device.h"
#include "funcol/process_group/dtype.h"

namespace funcol {

// Contiguous elements in the caller's memory that a call reads.
struct ConstBuffer {
  const void* data = nullptr;
  int64_t count = 0;
  DType dtype = DType::kUInt8;
  Device device = {};
};

// Contiguous elements in the caller's memory that a call writes.
struct Buffer {
  void* data = nullptr;
  int64_t count = 0;
  DType dtype = DType::kUInt8;
  Device device = {};

  operator ConstBuffer() const { return {data, count, dtype, device}; }
};

// The host elements of a vector, array or span: a Buffer, or a ConstBuffer if they are const.
template <class Range>
auto as_buffer(Range& range) {
  using Value = std::remove_pointer_t<decltype(std::data(range))>;
  using Result = std::conditional_t<std::is_const_v<Value>, ConstBuffer, Buffer>;
  return Result{std::data(range), static_cast<int64_t>(std::size(range)),
                kDTypeOf<std::remove_const_t<Value>>};
}

}  // namespace funcol
