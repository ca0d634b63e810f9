#pragma once

#include <optional>
#include <type_traits>
#include <utility>

#include "funcol/mesh/dtensor.h"
#include "funcol/tensor.h"

namespace funcol::detail {

// A DTensor, or a tensor, which counts as one on a mesh with no dims.
class Value {
 public:
  explicit Value(Tensor tensor) : piece_(std::move(tensor)) {}
  explicit Value(DTensor tensor) : piece_(tensor.to_local()), spread_(std::move(tensor)) {}

  const Tensor& piece() const { return piece_; }
  // Null for a tensor.
  const DTensor* spread() const { return spread_ ? &*spread_ : nullptr; }
  Dims shape() const { return spread_ ? spread_->shape() : piece_.shape(); }
  int ndim() const { return piece_.ndim(); }
  Placements placements() const { return spread_ ? spread_->placements() : Placements(); }

  template <class T>
  T as() const {
    if constexpr (std::is_same_v<T, Tensor>) {
      return piece_;
    } else {
      return *spread();
    }
  }

 private:
  Tensor piece_;
  std::optional<DTensor> spread_;
};

}  // namespace funcol::detail
