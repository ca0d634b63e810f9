#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <concepts>
#include <cstdint>
#include <iterator>
#include <type_traits>
#include <vector>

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

// The buffer's elements in pieces of `counts`, for the uneven form of a call. kInvalidArgument
// unless the counts add up to the buffer's.
absl::StatusOr<std::vector<Buffer>> split_buffer(Buffer buffer, absl::Span<const int64_t> counts);
absl::StatusOr<std::vector<ConstBuffer>> split_buffer(ConstBuffer buffer,
                                                      absl::Span<const int64_t> counts);

class ProcessGroup;

// A buffer for each rank. Pass a vector, an array or a span, which need not outlive the call.
template <class Piece>
class BasicBufferList {
 public:
  template <class Range>
    requires requires(const Range& range) {
      { *std::begin(range) } -> std::convertible_to<Piece>;
    }
  BasicBufferList(const Range& buffers) : buffers_(std::begin(buffers), std::end(buffers)) {}

 private:
  friend class ProcessGroup;

  std::vector<ConstBuffer> buffers_;
};

using ConstBufferList = BasicBufferList<ConstBuffer>;
using BufferList = BasicBufferList<Buffer>;

}  // namespace funcol
