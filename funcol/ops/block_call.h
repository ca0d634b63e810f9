#pragma once

#include <memory>

#include "funcol/future.h"
#include "funcol/group.h"
#include "ops/block_move.h"
#include "ops/inputs.h"
#include "runtime/operation.h"

namespace funcol::detail {

// The one input has the dtype and the shape that `move` was made for.
Future<Tensor> move_blocks(Inputs input, std::shared_ptr<const BlockMove> move, const Group& group,
                           const Call& call);

}  // namespace funcol::detail
