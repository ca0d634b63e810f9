// How the collectives and their adjoints start.
#pragma once

#include <vector>

#include "ops/tensor_op.h"

namespace funcol::detail {

// Runs inline if it can (runtime/inline_call.h), and otherwise submits an EvenOp.
Future<Tensor> start_even(const Group& group, const Call& call, Operand& x,
                          const Collective& collective);
Future<std::vector<Tensor>> start_even(const Group& group, const Call& call, OperandList& tensors,
                                       const Collective& collective);

// What a call's options say of the pieces' lengths along the collective's dim.
struct PieceLengths {
  // For each rank, if the pattern cuts the input.
  Dims sent = {};
  // From each rank, if the pattern cuts the output.
  Dims expected = {};
  // The lengths may differ, even if both lists are empty.
  bool uneven = false;
};

// Starts an uneven collective on one tensor, or the even form if `lengths` says nothing.
Future<Tensor> start_with_lengths(const Group& group, const Call& call, Operand& x,
                                  const Collective& collective, const PieceLengths& lengths);

// These start a broadcast or a scatter whose root tells the other ranks the shape and the dtype.
Future<Tensor> start_with_root_shape(const Group& group, const Call& call, Operand& x,
                                     const Collective& collective, Dims sizes = {});
Future<Tensor> start_with_root_shape(const Group& group, const Call& call, OperandList& tensors,
                                     const Collective& collective);

}  // namespace funcol::detail
