// Random sizes and shapes.
#pragma once

#include <cstdint>
#include <vector>

#include "stress/random.h"
#include "workload/array.h"

namespace funcol::tools {

// A number of elements: up to about 4 MiB of them, mostly few, and often such that they, or
// `members` times as many, lie at or beside a power of two of bytes, where algorithms change.
int64_t draw_count(Random& random, DType dtype, int members);

// A shape of `ndim` dims with about `count` elements; exactly that many if it has one dim.
Shape draw_shape(Random& random, int64_t count, int ndim);

// Another rank's length, for a call in which they may differ.
int64_t draw_length_near(Random& random, int64_t length);

// `parts` lengths that add up to `total`.
std::vector<int64_t> draw_splits(Random& random, int64_t total, int parts);

}  // namespace funcol::tools
