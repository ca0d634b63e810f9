#include "funcol/adjoints.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "ops/start.h"

namespace funcol {
namespace {

using detail::Call;
using detail::CallName;
using detail::invalid;
using detail::Pattern;

// Replaces the gradients of a call that has no adjoint with a failed operand. That refuses the
// call, which still takes its place in the order.
template <class Operands>
void require_adjoint(ReduceOp op, Operands& gradients, const Call& call) {
  if (!call.premultiplied && (op == ReduceOp::kSum || op == ReduceOp::kAvg)) return;
  const absl::Status reason =
      call.premultiplied
          ? invalid("an adjoint takes no premultiplier; multiply its result by this rank's factor")
          : invalid("a reduction by ", op, " is not linear, and has no adjoint");
  gradients = Operands{Operand(refuse(call, reason))};
}

}  // namespace

Future<Tensor> all_reduce_adjoint(Operand gradient, ReduceOp op, const Group& group,
                                  const AllReduceOptions& options, SourceLocation where) {
  require_adjoint(op, gradient, {CallName("all_reduce_adjoint"), options, where});
  return all_reduce(std::move(gradient), op, group, options, where);
}

Future<Tensor> all_gather_tensor_adjoint(Operand gradient, int dim, const Group& group,
                                         const ReduceScatterOptions& options,
                                         SourceLocation where) {
  require_adjoint(ReduceOp::kSum, gradient,
                  {CallName("all_gather_tensor_adjoint"), options, where});
  return reduce_scatter_tensor(std::move(gradient), ReduceOp::kSum, dim, group, options, where);
}

Future<Tensor> reduce_scatter_tensor_adjoint(Operand gradient, ReduceOp op, int dim,
                                             const Group& group, const AllGatherOptions& options,
                                             SourceLocation where) {
  const Call call(CallName("reduce_scatter_tensor_adjoint"), options, where);
  require_adjoint(op, gradient, call);
  return start_with_lengths(group, call, gradient, {Pattern::kAllGather, op, dim},
                            {.expected = options.sizes, .uneven = options.uneven});
}

Future<std::vector<Tensor>> all_to_all_adjoint(OperandList gradients, const Group& group,
                                               const AllToAllOptions& options,
                                               SourceLocation where) {
  AllToAllOptions reversed = options;
  // The forward call's output shapes are the gradients' shapes, and not this call's results'.
  reversed.output_shapes.clear();
  return all_to_all(std::move(gradients), group, reversed, where);
}

Future<Tensor> all_to_all_single_adjoint(Operand gradient, const Group& group,
                                         const AllToAllSingleOptions& options,
                                         SourceLocation where) {
  if (!options.input_splits.empty() && options.output_splits.empty()) {
    gradient = Operand(refuse(Call{CallName("all_to_all_single_adjoint"), options, where},
                              invalid("output_splits must say how many rows came from each rank")));
  }
  AllToAllSingleOptions reversed = options;
  std::swap(reversed.input_splits, reversed.output_splits);
  return all_to_all_single(std::move(gradient), group, reversed, where);
}

Future<Tensor> scatter_adjoint(Operand gradient, int dim, int root, const Group& group,
                               const GatherOptions& options, SourceLocation where) {
  return gather(std::move(gradient), dim, root, group, options, where);
}

Future<Tensor> broadcast_adjoint(Operand gradient, int root, const Group& group,
                                 const ReduceOptions& options, SourceLocation where) {
  require_adjoint(ReduceOp::kSum, gradient, {CallName("broadcast_adjoint"), options, where});
  return reduce(std::move(gradient), ReduceOp::kSum, root, group, options, where);
}

Future<Tensor> gather_adjoint(Operand gradient, int dim, int root, const Group& group,
                              const ScatterOptions& options, SourceLocation where) {
  return scatter(std::move(gradient), dim, root, group, options, where);
}

Future<Tensor> reduce_adjoint(Operand gradient, ReduceOp op, int root, const Group& group,
                              const BroadcastOptions& options, SourceLocation where) {
  const Call call(CallName("reduce_adjoint"), options, where);
  require_adjoint(op, gradient, call);
  const detail::Collective collective{.pattern = Pattern::kBroadcast, .op = op, .root = root};
  return options.shape_from_root ? start_with_root_shape(group, call, gradient, collective)
                                 : start_even(group, call, gradient, collective);
}

Future<Tensor> permute_tensor_adjoint(Operand gradient, absl::Span<const int> destinations,
                                      const Group& group, const PermuteOptions& options,
                                      SourceLocation where) {
  const auto ranks = static_cast<int>(destinations.size());
  std::vector<int> sources(ranks, -1);
  for (int rank = 0; rank < ranks; ++rank) {
    if (destinations[rank] >= 0 && destinations[rank] < ranks) sources[destinations[rank]] = rank;
  }
  const bool inverted = std::ranges::count(sources, -1) == 0;
  // A list that is no permutation is passed on, so that the error shows the caller's own list.
  return permute_tensor(std::move(gradient), inverted ? sources : destinations, group, options,
                        where);
}

Future<std::vector<Tensor>> all_reduce_coalesced_adjoint(OperandList gradients, ReduceOp op,
                                                         const Group& group,
                                                         const AllReduceCoalescedOptions& options,
                                                         SourceLocation where) {
  require_adjoint(op, gradients, {CallName("all_reduce_coalesced_adjoint"), options, where});
  return all_reduce_coalesced(std::move(gradients), op, group, options, where);
}

Future<std::vector<Tensor>> all_gather_tensor_coalesced_adjoint(
    OperandList gradients, int dim, const Group& group,
    const ReduceScatterCoalescedOptions& options, SourceLocation where) {
  require_adjoint(ReduceOp::kSum, gradients,
                  {CallName("all_gather_tensor_coalesced_adjoint"), options, where});
  return reduce_scatter_tensor_coalesced(std::move(gradients), ReduceOp::kSum, dim, group, options,
                                         where);
}

Future<std::vector<Tensor>> reduce_scatter_tensor_coalesced_adjoint(
    OperandList gradients, ReduceOp op, int dim, const Group& group,
    const AllGatherCoalescedOptions& options, SourceLocation where) {
  const Call call(CallName("reduce_scatter_tensor_coalesced_adjoint"), options, where);
  require_adjoint(op, gradients, call);
  return detail::start_even(group, call, gradients, {Pattern::kAllGather, op, dim});
}

}  // namespace funcol
