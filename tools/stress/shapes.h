// Random sizes and shapes.
#pragma once

#include <cstdint>

#include "stress/random.h"
#include "workload/array.h"

namespace funcol::tools {

// A number of elements, mostly small and at most about 4 MiB. Often the size, or `members` times
// the size, is at or beside a power of two of bytes, where algorithms change.
int64_t draw_count(Random& random, DType dtype, int members);

// A shape of `ndim` dims with about `count` elements; exactly `count` if `ndim` is 1.
Shape draw_shape(Random& random, int64_t count, int ndim);

}  // namespace funcol::tools
