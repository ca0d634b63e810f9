// Inputs that differ by rank, position and round, and the check of what they should give.
#pragma once

#include <absl/types/span.h>

#include <cstddef>
#include <cstdint>

#include "bench/sweep_point.h"
#include "common/device_stream.h"

namespace funcol::tools::bench {

// `input` has room for the point's input_count(). With a new `round`, a result left over from an
// earlier call is wrong.
void fill_input(const SweepPoint& point, int rank, int round, absl::Span<std::byte> input);

// How many elements of this rank's result are wrong; all, if it has the wrong length.
int64_t count_wrong(const SweepPoint& point, int rank, int round,
                    absl::Span<const std::byte> result);

// The bytes of contiguous tensors, one after another.
absl::StatusOr<Bytes> read_joined(absl::Span<const Tensor> tensors);

// How many elements differ; all, if the lengths differ. Every bit counts, unless floats are given a
// relative `tolerance`.
int64_t count_differing(absl::Span<const std::byte> result, absl::Span<const std::byte> expected,
                        DType dtype, double tolerance = 0);

}  // namespace funcol::tools::bench
