#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tensor_call.h"

namespace funcol::detail {

struct EvenArguments {
  absl::Status check_op(DType dtype) const;
  // An input's view, as the pattern is to read it.
  View applied_to(View input, DType dtype, int ranks) const;
  // Such as ", sum, dim 0".
  std::string describe() const;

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
  int dim_of(const TensorState& input) const;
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

template <class Result, class Operands>
Future<Result> start_even(const Group& group, const Call& call, Operands& operands,
                          const EvenArguments& arguments) {
  return start<Result>(group,
                       std::make_unique<EvenCall>(call, Inputs(std::move(operands)), arguments));
}

// A gather's view of an input's dims, in which a 0-d tensor has the shape [1].
Dims gathered_shape(const TensorState& input);

}  // namespace funcol::detail
