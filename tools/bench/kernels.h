// The speed of funcol's GPU kernels, each beside a device-to-device copy.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>

#include "bench/harness.h"
#include "bench/report.h"

namespace funcol::tools::bench {

// Every task has at least two rows at this size.
inline constexpr int64_t kLeastKernelBytes = 256 << 10;
// A smaller view would not be strided.
inline constexpr int64_t kLeastPackedBytes = 4 << 10;

// `--kernels`. `bytes` is the size of the larger of a kernel's input and output.
absl::StatusOr<Report> run_kernels(const Harness& harness, int64_t bytes);

// `contiguous()` of a view that interleaves the rows of two blocks, as a gather along the last dim
// does, beside a copy of as many bytes.
struct Packing {
  int64_t bytes = 0;
  Measurement kernel = {};
  Measurement copy = {};

  double ratio() const { return quotient(copy.seconds, kernel.seconds); }
  WrongCount wrong() const { return add(kernel.wrong, copy.wrong); }
};

// `bytes` is rounded down to whole rows.
absl::StatusOr<Packing> measure_packing(const Harness& harness, int64_t bytes);

}  // namespace funcol::tools::bench
