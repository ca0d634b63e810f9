#include "funcol/collectives.h"

#include "ops/start.h"

namespace funcol {
namespace {

using detail::CallName;
using detail::Collective;
using detail::Pattern;
using detail::start_even;
using detail::start_with_lengths;
using detail::start_with_root_shape;
using Tensors = std::vector<Tensor>;

}  // namespace

Future<Tensor> all_reduce(Operand x, ReduceOp op, const Group& group,
                          const AllReduceOptions& options, SourceLocation where) {
  constexpr CallName kName("all_reduce");
  return start_even(group, {kName, options, where}, x, {Pattern::kAllReduce, op});
}

Future<Tensor> all_gather_tensor(Operand x, int dim, const Group& group,
                                 const AllGatherOptions& options, SourceLocation where) {
  constexpr CallName kName("all_gather_tensor");
  return start_with_lengths(group, {kName, options, where}, x,
                            {.pattern = Pattern::kAllGather, .dim = dim},
                            {.expected = options.sizes, .uneven = options.uneven});
}

Future<Tensor> reduce_scatter_tensor(Operand x, ReduceOp op, int dim, const Group& group,
                                     const ReduceScatterOptions& options, SourceLocation where) {
  constexpr CallName kName("reduce_scatter_tensor");
  return start_with_lengths(group, {kName, options, where}, x, {Pattern::kReduceScatter, op, dim},
                            {.sent = options.sizes});
}

Future<Tensor> all_to_all_single(Operand x, const Group& group,
                                 const AllToAllSingleOptions& options, SourceLocation where) {
  constexpr CallName kName("all_to_all_single");
  return start_with_lengths(group, {kName, options, where}, x, {Pattern::kAllToAll},
                            {.sent = options.input_splits, .expected = options.output_splits});
}

Future<Tensor> scatter(Operand x, int dim, int root, const Group& group,
                       const ScatterOptions& options, SourceLocation where) {
  constexpr CallName kName("scatter");
  const Collective collective{.pattern = Pattern::kScatter, .dim = dim, .root = root};
  if (options.shape_from_root) {
    return start_with_root_shape(group, {kName, options, where}, x, collective, options.sizes);
  }
  return start_with_lengths(group, {kName, options, where}, x, collective, {.sent = options.sizes});
}

Future<Tensor> broadcast(Operand x, int root, const Group& group, const BroadcastOptions& options,
                         SourceLocation where) {
  constexpr CallName kName("broadcast");
  const Collective collective{.pattern = Pattern::kBroadcast, .root = root};
  if (options.shape_from_root) {
    return start_with_root_shape(group, {kName, options, where}, x, collective);
  }
  return start_even(group, {kName, options, where}, x, collective);
}

Future<Tensor> gather(Operand x, int dim, int root, const Group& group,
                      const GatherOptions& options, SourceLocation where) {
  constexpr CallName kName("gather");
  return start_with_lengths(group, {kName, options, where}, x,
                            {.pattern = Pattern::kGather, .dim = dim, .root = root},
                            {.expected = options.sizes, .uneven = options.uneven});
}

Future<Tensor> reduce(Operand x, ReduceOp op, int root, const Group& group,
                      const ReduceOptions& options, SourceLocation where) {
  constexpr CallName kName("reduce");
  return start_even(group, {kName, options, where}, x,
                    {.pattern = Pattern::kReduce, .op = op, .root = root});
}

Future<Tensors> all_reduce_coalesced(OperandList tensors, ReduceOp op, const Group& group,
                                     const AllReduceCoalescedOptions& options,
                                     SourceLocation where) {
  constexpr CallName kName("all_reduce_coalesced");
  return start_even(group, {kName, options, where}, tensors, {Pattern::kAllReduce, op});
}

Future<Tensors> all_gather_tensor_coalesced(OperandList tensors, int dim, const Group& group,
                                            const AllGatherCoalescedOptions& options,
                                            SourceLocation where) {
  constexpr CallName kName("all_gather_tensor_coalesced");
  return start_even(group, {kName, options, where}, tensors,
                    {.pattern = Pattern::kAllGather, .dim = dim});
}

Future<Tensors> reduce_scatter_tensor_coalesced(OperandList tensors, ReduceOp op, int dim,
                                                const Group& group,
                                                const ReduceScatterCoalescedOptions& options,
                                                SourceLocation where) {
  constexpr CallName kName("reduce_scatter_tensor_coalesced");
  return start_even(group, {kName, options, where}, tensors, {Pattern::kReduceScatter, op, dim});
}

}  // namespace funcol
