// The functional collectives. None changes its input, and each returns once it is queued. All ranks
// of a group make the same calls in the same order, with the same shapes and dtypes unless a call
// says otherwise. Roots are ranks of the group, a negative dim counts from the end, results are
// row-major, and errors come through the future: kInvalidArgument at once for a bad argument, and
// otherwise the cause for which the group has failed. Any thread may call, but threads that share a
// group must agree on an order.
#pragma once

#include <absl/types/span.h>

#include <vector>

#include "funcol/future.h"
#include "funcol/group.h"
#include "funcol/operand.h"
#include "funcol/options.h"
#include "funcol/process_group/reduce_op.h"
#include "funcol/process_group/source_location.h"
#include "funcol/tensor.h"

namespace funcol {

// The reduction of all ranks' tensors, element by element, with the same bits on each.
Future<Tensor> all_reduce(Operand x, ReduceOp op, const Group& group,
                          const AllReduceOptions& options = {},
                          SourceLocation where = SourceLocation::current());

// All ranks' tensors joined along `dim`. A 0-d tensor counts as having shape [1].
Future<Tensor> all_gather_tensor(Operand x, int dim, const Group& group,
                                 const AllGatherOptions& options = {},
                                 SourceLocation where = SourceLocation::current());

// This rank's share, along `dim`, of the reduction. Shares are equal unless the options give sizes.
Future<Tensor> reduce_scatter_tensor(Operand x, ReduceOp op, int dim, const Group& group,
                                     const ReduceScatterOptions& options = {},
                                     SourceLocation where = SourceLocation::current());

// Sends tensors[j] to rank j, and gives what each rank sent here. Shapes may differ; dtypes not.
Future<std::vector<Tensor>> all_to_all(OperandList tensors, const Group& group,
                                       const AllToAllOptions& options = {},
                                       SourceLocation where = SourceLocation::current());

// An all-to-all of one tensor, which is split on dim 0. The pieces received are joined on dim 0.
Future<Tensor> all_to_all_single(Operand x, const Group& group,
                                 const AllToAllSingleOptions& options = {},
                                 SourceLocation where = SourceLocation::current());

// Off the root, scatter and broadcast read no data, so meta tensors will do. With the option
// `shape_from_root` they need no shape or dtype there either, and a list may be empty.

// This rank's share, along `dim`, of the root's tensor.
Future<Tensor> scatter(Operand x, int dim, int root, const Group& group,
                       const ScatterOptions& options = {},
                       SourceLocation where = SourceLocation::current());

// The root's tensors[rank]. Shapes may differ within the list.
Future<Tensor> scatter(OperandList tensors, int root, const Group& group,
                       const ScatterOptions& options = {},
                       SourceLocation where = SourceLocation::current());

// The root's tensor.
Future<Tensor> broadcast(Operand x, int root, const Group& group,
                         const BroadcastOptions& options = {},
                         SourceLocation where = SourceLocation::current());

// As all_gather_tensor on the root, and a meta tensor of that shape elsewhere.
Future<Tensor> gather(Operand x, int dim, int root, const Group& group,
                      const GatherOptions& options = {},
                      SourceLocation where = SourceLocation::current());

// The reduction on the root, and a meta tensor of that shape elsewhere.
Future<Tensor> reduce(Operand x, ReduceOp op, int root, const Group& group,
                      const ReduceOptions& options = {},
                      SourceLocation where = SourceLocation::current());

// Rank i's tensor arrives at destinations[i], which names every rank once.
Future<Tensor> permute_tensor(Operand x, absl::Span<const int> destinations, const Group& group,
                              const PermuteOptions& options = {},
                              SourceLocation where = SourceLocation::current());

// Finishes once every rank has called.
Future<void> barrier(const Group& group, const BarrierOptions& options = {},
                     SourceLocation where = SourceLocation::current());

// A coalesced call applies its collective to each of `tensors`, as one call. Their shapes and
// dtypes may differ. Results of one dtype share storage.

Future<std::vector<Tensor>> all_reduce_coalesced(OperandList tensors, ReduceOp op,
                                                 const Group& group,
                                                 const AllReduceCoalescedOptions& options = {},
                                                 SourceLocation where = SourceLocation::current());

Future<std::vector<Tensor>> all_gather_tensor_coalesced(
    OperandList tensors, int dim, const Group& group, const AllGatherCoalescedOptions& options = {},
    SourceLocation where = SourceLocation::current());

Future<std::vector<Tensor>> reduce_scatter_tensor_coalesced(
    OperandList tensors, ReduceOp op, int dim, const Group& group,
    const ReduceScatterCoalescedOptions& options = {},
    SourceLocation where = SourceLocation::current());

}  // namespace funcol
