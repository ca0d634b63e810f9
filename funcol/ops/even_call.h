#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "ops/tensor_call.h"

namespace funcol::detail {

struct EvenArguments {
  absl::Status check_op(DType dtype) const;
  // An input's view, as the pattern is to read it.
  View applied_to(View input, DType dtype, int ranks) const;
  // Such as ", sum, dim 0".
  std::string describe() const;

  bool divides() const { return op == ReduceOp::kAvg && !reduces(pattern); }
  bool reads_input(int rank) const { return !only_root_sends(pattern) || rank == root; }
  int dim_of(const TensorState& input) const {
    return dim < 0 ? dim + std::max(input.ndim(), 1) : dim;
  }
  // The call's fingerprint is the first, with each input added by the second.
  Hash hash(const Call& call) const { return call.hash().add(op).add(root); }
  Hash add_input(Hash hash, const TensorState& input) const {
    return hash.add(input.dtype).add(dim_of(input)).add_all(input.shape);
  }
  void begin_transfer(Transfer& transfer, DType dtype) const {
    transfer.reset(pattern);
    transfer.dtype = dtype;
    transfer.op = op;
    transfer.root = root;
  }

  Pattern pattern = Pattern::kBarrier;
  // With a pattern that does not reduce, kAvg divides each input by the number of ranks.
  ReduceOp op = ReduceOp::kSum;
  // Along which the pattern's cut sides are cut.
  int dim = 0;
  int root = 0;
};

// The calls in which every rank has the same shapes, so that each result's shape follows from its
// input's. Many inputs make a coalesced call, with one transfer for each dtype.
class EvenCall : public CopyableCall<EvenCall> {
 public:
  EvenCall(const Call& call, Inputs inputs, const EvenArguments& arguments)
      : CopyableCall(call, std::move(inputs)), given_(arguments) {}

  absl::StatusOr<bool> resume(Transfer& transfer) override;

 protected:
  absl::Status check_arguments() const override;
  absl::Status infer() override;
  void plan(Transfer& transfer) override;
  bool reads_inputs() const override;
  std::string arguments() const override;

 private:
  absl::Status infer_result(const TensorState& input);
  void plan_dtype_of(Transfer& transfer, size_t first);

  EvenArguments given_;
  // A bit for each dtype that has had its transfer.
  uint32_t dtypes_planned_ = 0;
};

class PermuteCall final : public CopyableCall<PermuteCall, EvenCall> {
 public:
  PermuteCall(const Call& call, Inputs inputs, absl::Span<const int> destinations)
      : CopyableCall(call, std::move(inputs), EvenArguments{.pattern = Pattern::kPermute}),
        destinations_(destinations.begin(), destinations.end()) {}

 private:
  absl::Status check_arguments() const override;
  void plan(Transfer& transfer) override;
  std::string arguments() const override;

  std::vector<int> destinations_;
};

Future<Tensor> start_even(const Group& group, const Call& call, Operand& x,
                          const EvenArguments& arguments);
Future<std::vector<Tensor>> start_even(const Group& group, const Call& call, OperandList& tensors,
                                       const EvenArguments& arguments);

// A gather's view of an input's dims, in which a 0-d tensor has the shape [1].
Dims gathered_shape(const TensorState& input);

}  // namespace funcol::detail
