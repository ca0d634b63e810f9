// How a weight's shape and placements relate to those of its MXFP8 codes.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "funcol/mesh/layout.h"
#include "funcol/tensor.h"
#include "sharding.h"

namespace funcol::detail {

struct Blocking {
  // Counted from the start, for a weight with `ndim` dims.
  int dim_among(size_t ndim) const { return static_cast<int>(ndim) + dim; }

  // The weight's dim along which blocks run: -1 or -2.
  int dim;
  // That dim's length, if its last block is short. The codes then stand for nothing once they are
  // cut or joined along it.
  std::optional<int64_t> ragged_length;
};

// Empty unless the tensor has the wrapper that quantize_mxfp8 gives.
std::optional<Blocking> blocking_of(const Tensor& tensor);

// Refuses a forward product over `inner` elements that MXFP8 could not fill whole blocks with.
absl::Status check_whole_blocks(const Wrapper* wrapper, int64_t inner);

std::vector<int64_t> codes_shape(Dims weight, const Blocking& blocking);
// Also checks that `codes` could be such a shape.
absl::StatusOr<std::vector<int64_t>> weight_shape(Dims codes, const Blocking& blocking);

// The placements that give each rank the codes of just its piece of `weight`, if there are any.
std::optional<std::vector<Placement>> codes_placements(const Layout& weight,
                                                       const Blocking& blocking);

// Placements for the weight that cut no block, and that differ from its own only if they must.
std::vector<Placement> in_whole_blocks(const Layout& weight, const Blocking& blocking);

// A meta tensor, or a DTensor of them, with the shape and layout of the weight that `codes` are of.
absl::StatusOr<Value> weight_without_data(const Value& codes, const Blocking& blocking);

}  // namespace funcol::detail
