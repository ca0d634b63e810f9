// Wrappers send a tensor's matrix products to kernels of your own, such as low-precision ones.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "funcol/process_group/process_group.h"
#include "funcol/tensor.h"

namespace funcol {

// This rank's piece of one side of a product.
struct Factor {
  // With its wrapper, if it has one. It may be strided or empty. In a grouped product, rows that
  // belong to no expert and the matrices of experts with no rows are zero, so that they affect no
  // scale. A packed form, whose dtype is no float of 16 bits or more, is passed as it is.
  Tensor values;
  // If the factor is sharded, the ranks that hold all of its pieces between them. They make the
  // same product at the same point, so a wrapper may call collectives on this group.
  std::optional<ProcessGroup> peers = {};
  // Whether the factor is the gradient of the forward call's result.
  bool is_gradient = false;
};

// One rank's part of a matrix product. With E groups, of which group e has the indices from
// bounds[e] up to bounds[e + 1], it is one of:
//   left [M, K], right [K, N], no bounds    gives [M, N]
//   left [M, K], right [E, K, N]            gives [M, N]: each group of rows has its own matrix,
//                                           and rows in no group are zero
//   left [M, K], right [K, N], with bounds  gives [E, M, N]: each group of K has its own result
// A batched product arrives as groups of equal size.
struct Product {
  enum class Pass : uint8_t { kForward = 0, kInputGradient = 1, kWeightGradient = 2 };

  // The forward product, or the product for the input's or the weight's gradient.
  Pass pass = Pass::kForward;
  Factor left;
  Factor right;
  std::vector<int64_t> bounds = {};
  // The result's dtype.
  DType dtype = DType::kFloat32;
  // On a GPU, the factors are ready on this stream, and the result must be.
  Stream stream = {};
  // For the collectives that a wrapper calls.
  std::optional<absl::Duration> timeout = {};
};

// A configuration that travels with a tensor; see Tensor::wrapped. It must not change, and any
// thread may call it.
class Wrapper {
 public:
  virtual ~Wrapper() = default;

  // The wrapper's kind and all of its settings. Two wrappers, on one rank or on two, count as the
  // same if their descriptions are equal.
  virtual std::string describe() const = 0;

  // Makes every product in which an operand has this wrapper, and both products of its backward
  // pass, even the backward product that has no wrapped factor. `plain_product` is the usual
  // kernel.
  virtual absl::StatusOr<Tensor> multiply(const Product& product) const = 0;

  // A DTensor's contraction dim is split between ranks only at multiples of this, and is gathered
  // where it is not.
  virtual int64_t block_length() const { return 1; }

  // Whether the wrapper holds something worked out from the tensor's values, such as a scale. Ranks
  // outside the tensor's mesh cannot know that, so a move to them is refused.
  virtual bool depends_on_values() const { return false; }

  // Whether one product may have both wrappers. The weight's wrapper then makes the product.
  virtual bool mixes_with(const Wrapper& other) const { return describe() == other.describe(); }
};

}  // namespace funcol
