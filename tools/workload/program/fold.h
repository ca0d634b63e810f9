#pragma once

#include <optional>
#include <vector>

#include "funcol/process_group/reduce_op.h"
#include "workload/array.h"

namespace funcol::tools {

bool can_fold(DType dtype, ReduceOp op);
// Whether a fold rounds, so that backends may differ without `reproducible`.
bool order_matters(DType dtype, ReduceOp op);

// The reference reduction: `terms`, of one shape and dtype, folded from the left. An average
// divides by `ranks`, which defaults to the number of terms.
Array fold(const std::vector<Array>& terms, ReduceOp op, std::optional<int64_t> ranks = {});

// A rank's term in a pre-multiplied sum. The dtype is_inexact.
Array premultiplied(Array input, double factor);

}  // namespace funcol::tools
