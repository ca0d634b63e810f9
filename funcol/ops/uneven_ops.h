// The collectives whose pieces differ in size.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/even_op.h"

namespace funcol::detail {

using Shapes = std::vector<std::vector<int64_t>>;

// In these three calls every rank knows every size, so the fingerprint vouches for the sizes.

// A reduce-scatter or a scatter into `sizes`, or into equal shares if `sizes` is empty.
Future<Tensor> start_split(const Group& group, const Call& call, Operand& x,
                           const Collective& collective, const std::vector<int64_t>& sizes);
Future<Tensor> start_list_scatter(const Group& group, const Call& call, OperandList& tensors,
                                  int root);
Future<std::vector<Tensor>> start_list_gather(const Group& group, const Call& call, Operand& x,
                                              Shapes shapes, int root);

// These three calls begin with a SizeExchange.

// An all-gather or a gather, which is even unless `uneven` is set or there are `sizes`.
Future<Tensor> start_gather(const Group& group, const Call& call, Operand& x,
                            const Collective& collective, bool uneven,
                            const std::vector<int64_t>& sizes);
// The all-to-all is even if both lists of splits are empty.
Future<Tensor> start_all_to_all(const Group& group, const Call& call, Operand& x,
                                const std::vector<int64_t>& input_splits,
                                const std::vector<int64_t>& output_splits);
Future<std::vector<Tensor>> start_list_all_to_all(const Group& group, const Call& call,
                                                  OperandList& tensors, Shapes output_shapes);

}  // namespace funcol::detail
