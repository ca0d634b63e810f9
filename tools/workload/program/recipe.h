// What each call means: its results, as pieces of its members' inputs.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "workload/compare.h"
#include "workload/program/program.h"

namespace funcol::tools {

struct TensorType {
  DType dtype = DType::kUInt8;
  Shape shape = {};
  bool meta = false;
  // Whether a reduction had a part in the values, after which a NaN's other bits are not fixed.
  bool computed = false;

  int64_t bytes() const { return meta ? 0 : product(shape) * element_size(dtype); }

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

// Elements [offset, offset + length) of each row of an input, taken as a matrix.
struct Piece {
  // In the world.
  int rank = 0;
  int input = 0;
  int64_t offset = 0;
  int64_t length = 0;

  friend bool operator==(const Piece&, const Piece&) = default;
};

struct Recipe {
  TensorType type = {};
  // The number of rows of each matrix.
  int64_t rows = 1;
  // Set side by side, or folded if there is an op.
  std::vector<Piece> pieces = {};
  std::optional<ReduceOp> op = {};

  Leniency leniency() const { return {.any_nan = type.computed}; }

  friend bool operator==(const Recipe&, const Recipe&) = default;
};

// A message, as its receiver sees it.
struct Arrival {
  // A member of the group, and one of that member's inputs.
  int sender = 0;
  int input = 0;
  TensorType type = {};
  Delivery delivery = {};

  // What the receive must have space for.
  TensorType room() const {
    return delivery.room ? TensorType{type.dtype, {*delivery.room}} : type;
  }
};

// One rank's side of one step.
struct Role {
  // The world ranks of this rank's group, and this rank's place in the group.
  std::vector<int> members = {};
  int place = 0;
  std::vector<TensorType> inputs = {};
  std::vector<Recipe> results = {};
  // Point-to-point: one for each result.
  std::vector<Arrival> arrivals = {};
};

// The results of `rank` in a step that check_part has passed for every rank. `roles` has every
// rank's members and inputs, and this rank's arrivals. A dim or an op that does not suit the inputs
// is an error.
absl::StatusOr<std::vector<Recipe>> recipes_for(const Step& step, const std::vector<Role>& roles,
                                                int rank);

// The step's dim, counted from the front of a tensor with `ndim` dims.
inline int front_dim(const Step& step, size_t ndim) {
  return step.dim < 0 ? step.dim + static_cast<int>(ndim) : step.dim;
}

// For a gather, a 0-d tensor has shape [1].
inline Shape at_least_1d(const Shape& shape) { return shape.empty() ? Shape{1} : shape; }

}  // namespace funcol::tools
