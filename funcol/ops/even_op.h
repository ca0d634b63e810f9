#pragma once

#include <bitset>
#include <string>
#include <vector>

#include "ops/tensor_op.h"

namespace funcol::detail {

// A collective in which every rank has the same shapes, so that each result's shape follows from
// its input's. Several inputs make a coalesced call, with one transfer for each dtype.
class EvenOp : public Copyable<EvenOp> {
 public:
  using Copyable::Copyable;

  absl::StatusOr<bool> resume(Transfer& transfer) override;

 protected:
  absl::Status infer() override;
  void plan(Transfer& transfer) override;

 private:
  absl::Status infer_result(const TensorState& input);
  // Plans the transfer of input `first`, and of the later inputs that have its dtype.
  void plan_dtype_of(Transfer& transfer, size_t first);

  // By DType, whether its transfer has been planned.
  std::bitset<64> dtypes_planned_;
};

// Runs inline if it can (runtime/inline_call.h), and otherwise submits an EvenOp.
Future<Tensor> start_even(const Group& group, const Call& call, Operand& x,
                          const Collective& collective);
Future<std::vector<Tensor>> start_even(const Group& group, const Call& call, OperandList& tensors,
                                       const Collective& collective);
Future<Tensor> start_permute(const Group& group, const Call& call, Operand& x,
                             absl::Span<const int> destinations);

}  // namespace funcol::detail
