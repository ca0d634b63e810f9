// The speed of funcol's GPU kernels, each beside a device-to-device copy. No ranks are started.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "bench/measure.h"

namespace funcol::tools::bench {

// Every task has at least two rows at this size.
inline constexpr int64_t kLeastKernelBytes = 256 << 10;

struct KernelRow {
  std::string_view name;
  // What the kernel reads plus what it writes. The copy moves as many.
  int64_t bytes = 0;
  Measurement kernel = {};
  double copy_seconds = 0;
};

struct KernelReport {
  int64_t total_wrong() const;

  std::string device;
  Repeats repeats;
  std::vector<KernelRow> rows = {};
};

// On the first GPU. `bytes` is the size of the larger of a kernel's input and output.
absl::StatusOr<KernelReport> measure_kernels(int64_t bytes, const Repeats& repeats);

std::string kernels_table(const KernelReport& report);
std::string kernels_json(const KernelReport& report);

}  // namespace funcol::tools::bench
