#pragma once

#include <optional>

#include "ops/even_call.h"

namespace funcol::detail {

// The most common EvenCall, at a fraction of its cost: one contiguous host tensor that is at hand,
// as a InlineCall. Empty, with nothing done, for any other call and for one that might be refused.
std::optional<Future<Tensor>> start_plain(const Group& group, const Call& call, const Operand& x,
                                          const EvenArguments& arguments);

}  // namespace funcol::detail
