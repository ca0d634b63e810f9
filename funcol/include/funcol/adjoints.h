// The collectives' adjoints, for a framework's autograd. Each takes the gradient of a call's result
// and then that call's own arguments, and gives the gradient of its input.
//
// The convention: every rank's tensor is a variable of its own, and the loss is the sum of all
// ranks' losses. So, summed over the ranks, <f(x), y> = <x, adjoint(y)>. Where a rank's input is
// not read, its gradient is zero and is given as a meta tensor; where a rank gets no result, a meta
// tensor will do as the gradient. Only kSum and kAvg are linear, and other ops are refused. So is a
// `premultiplier`: the gradient of such a sum is the plain sum's adjoint times this rank's factor.
// Errors, threads and order are as in collectives.h.
#pragma once

#include <absl/types/span.h>

#include <cstdint>
#include <vector>

#include "funcol/collectives.h"

namespace funcol {

Future<Tensor> all_reduce_adjoint(Operand gradient, ReduceOp op, const Group& group,
                                  const AllReduceOptions& options = {},
                                  SourceLocation where = SourceLocation::current());

// For an uneven gather, give each rank's length in `options.sizes`.
Future<Tensor> all_gather_tensor_adjoint(Operand gradient, int dim, const Group& group,
                                         const ReduceScatterOptions& options = {},
                                         SourceLocation where = SourceLocation::current());

Future<Tensor> reduce_scatter_tensor_adjoint(Operand gradient, ReduceOp op, int dim,
                                             const Group& group,
                                             const AllGatherOptions& options = {},
                                             SourceLocation where = SourceLocation::current());

Future<std::vector<Tensor>> all_to_all_adjoint(OperandList gradients, const Group& group,
                                               const AllToAllOptions& options = {},
                                               SourceLocation where = SourceLocation::current());

// `options` has the forward call's splits. `output_splits` must be set, even if the forward call
// learned them from the other ranks.
Future<Tensor> all_to_all_single_adjoint(Operand gradient, const Group& group,
                                         const AllToAllSingleOptions& options = {},
                                         SourceLocation where = SourceLocation::current());

Future<Tensor> scatter_adjoint(Operand gradient, int dim, int root, const Group& group,
                               const GatherOptions& options = {},
                               SourceLocation where = SourceLocation::current());

// For the scatter of a list, whose tensors had `shapes`.
Future<std::vector<Tensor>> scatter_adjoint(Operand gradient,
                                            std::vector<std::vector<int64_t>> shapes, int root,
                                            const Group& group, const GatherOptions& options = {},
                                            SourceLocation where = SourceLocation::current());

Future<Tensor> broadcast_adjoint(Operand gradient, int root, const Group& group,
                                 const ReduceOptions& options = {},
                                 SourceLocation where = SourceLocation::current());

// For an uneven gather, give each rank's length in `options.sizes`.
Future<Tensor> gather_adjoint(Operand gradient, int dim, int root, const Group& group,
                              const ScatterOptions& options = {},
                              SourceLocation where = SourceLocation::current());

Future<Tensor> reduce_adjoint(Operand gradient, ReduceOp op, int root, const Group& group,
                              const BroadcastOptions& options = {},
                              SourceLocation where = SourceLocation::current());

Future<Tensor> permute_tensor_adjoint(Operand gradient, absl::Span<const int> destinations,
                                      const Group& group, const PermuteOptions& options = {},
                                      SourceLocation where = SourceLocation::current());

Future<std::vector<Tensor>> all_reduce_coalesced_adjoint(
    OperandList gradients, ReduceOp op, const Group& group,
    const AllReduceCoalescedOptions& options = {},
    SourceLocation where = SourceLocation::current());

Future<std::vector<Tensor>> all_gather_tensor_coalesced_adjoint(
    OperandList gradients, int dim, const Group& group,
    const ReduceScatterCoalescedOptions& options = {},
    SourceLocation where = SourceLocation::current());

Future<std::vector<Tensor>> reduce_scatter_tensor_coalesced_adjoint(
    OperandList gradients, ReduceOp op, int dim, const Group& group,
    const AllGatherCoalescedOptions& options = {},
    SourceLocation where = SourceLocation::current());

}  // namespace funcol
