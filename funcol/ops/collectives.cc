#include "funcol/collectives.h"

#include <memory>

#include "base/status.h"
#include "ops/uneven_ops.h"

namespace funcol {
namespace {

using detail::Call;
using detail::CallName;
using detail::Pattern;
using detail::start_even;
using detail::start_gather;
using detail::start_split;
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
  return start_gather(group, {kName, options, where}, x,
                      {.pattern = Pattern::kAllGather, .dim = dim}, options.uneven, options.sizes);
}

Future<Tensor> reduce_scatter_tensor(Operand x, ReduceOp op, int dim, const Group& group,
                                     const ReduceScatterOptions& options, SourceLocation where) {
  constexpr CallName kName("reduce_scatter_tensor");
  return start_split(group, {kName, options, where}, x, {Pattern::kReduceScatter, op, dim},
                     options.sizes);
}

Future<Tensors> all_to_all(OperandList tensors, const Group& group, const AllToAllOptions& options,
                           SourceLocation where) {
  constexpr CallName kName("all_to_all");
  return detail::start_list_all_to_all(group, {kName, options, where}, tensors,
                                       options.output_shapes);
}

Future<Tensor> all_to_all_single(Operand x, const Group& group,
                                 const AllToAllSingleOptions& options, SourceLocation where) {
  constexpr CallName kName("all_to_all_single");
  return detail::start_all_to_all(group, {kName, options, where}, x, options.input_splits,
                                  options.output_splits);
}

Future<Tensor> scatter(Operand x, int dim, int root, const Group& group,
                       const ScatterOptions& options, SourceLocation where) {
  constexpr CallName kName("scatter");
  return start_split(group, {kName, options, where}, x,
                     {.pattern = Pattern::kScatter, .dim = dim, .root = root}, options.sizes);
}

Future<Tensor> scatter(OperandList tensors, int root, const Group& group,
                       const ScatterOptions& options, SourceLocation where) {
  constexpr CallName kName("scatter", "scatter of a list");
  const Call call(kName, options, where);
  if (!options.sizes.empty()) {
    tensors = {
        Operand(refuse(call, detail::invalid("a list has its own sizes, and takes no others")))};
  }
  return start_list_scatter(group, call, tensors, root);
}

Future<Tensor> broadcast(Operand x, int root, const Group& group, const BroadcastOptions& options,
                         SourceLocation where) {
  constexpr CallName kName("broadcast");
  return start_even(group, {kName, options, where}, x,
                    {.pattern = Pattern::kBroadcast, .root = root});
}

Future<Tensor> gather(Operand x, int dim, int root, const Group& group,
                      const GatherOptions& options, SourceLocation where) {
  constexpr CallName kName("gather");
  return start_gather(group, {kName, options, where}, x,
                      {.pattern = Pattern::kGather, .dim = dim, .root = root}, options.uneven,
                      options.sizes);
}

Future<Tensor> reduce(Operand x, ReduceOp op, int root, const Group& group,
                      const ReduceOptions& options, SourceLocation where) {
  constexpr CallName kName("reduce");
  return start_even(group, {kName, options, where}, x,
                    {.pattern = Pattern::kReduce, .op = op, .root = root});
}

Future<Tensor> permute_tensor(Operand x, absl::Span<const int> destinations, const Group& group,
                              const PermuteOptions& options, SourceLocation where) {
  constexpr CallName kName("permute_tensor");
  return detail::start_permute(group, {kName, options, where}, x, destinations);
}

Future<void> barrier(const Group& group, const BarrierOptions& options, SourceLocation where) {
  constexpr CallName kName("barrier");
  return detail::start<void>(
      group, std::make_unique<detail::EvenOp>(Call(kName, options, where), detail::Inputs(),
                                              detail::Collective()));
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
