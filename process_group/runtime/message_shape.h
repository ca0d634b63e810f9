// A tensor's dtype and shape, as its sender tells a receiver that does not know them.
#pragma once

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "funcol/process_group/dtype.h"

namespace funcol::detail {

struct MessageShape {
  static constexpr int kMostDims = 32;

  DType dtype = DType::kFloat32;
  absl::InlinedVector<int64_t, 4> lengths;
};

// A MessageShape, or none, in a form that can travel between ranks.
class PackedShape {
 public:
  PackedShape() = default;
  explicit PackedShape(const MessageShape& shape)
      : dtype_(static_cast<int32_t>(shape.dtype)),
        ndim_(static_cast<int32_t>(shape.lengths.size())) {
    std::ranges::copy(shape.lengths, lengths_.begin());
  }

  std::optional<MessageShape> unpack() const {
    if (ndim_ < 0 || ndim_ > MessageShape::kMostDims) return std::nullopt;
    return MessageShape{static_cast<DType>(dtype_), {lengths_.begin(), lengths_.begin() + ndim_}};
  }

 private:
  int32_t dtype_ = 0;
  int32_t ndim_ = -1;
  std::array<int64_t, MessageShape::kMostDims> lengths_{};
};

}  // namespace funcol::detail
