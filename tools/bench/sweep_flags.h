#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "bench/sweep_point.h"
#include "common/command.h"

namespace funcol::tools::bench {

// The flags that choose the table's lines, as typed. The defaults are nccl-tests'.
struct SweepFlags {
  std::string collective = "all_reduce";
  std::string min_bytes = "32M";
  std::string max_bytes = "32M";
  std::string step_bytes = "1M";
  // A factor above 1 is used in place of the step.
  int64_t step_factor = 1;
  // The next three may be "all".
  std::string dtype = "float";
  std::string op = "sum";
  std::string root = "0";
  bool native = false;
};

// Adds -b, -e, -i, -f, -d, -o and -r.
void add_sweep_flags(CLI::App& parser, SweepFlags& sweep);

// "all_reduce, all_gather, ...".
std::string collective_names();

// Takes a size such as "64", "1.5K" or "2GiB", in binary units, up to 1T. An error names `flag`.
absl::StatusOr<int64_t> parse_size(const char* flag, const std::string& text);

// Gives at least one point. "all" leaves out the pairs of dtype and op that cannot be reduced.
absl::StatusOr<std::vector<SweepPoint>> sweep_points(const SweepFlags& sweep, int ranks);

// The spelling of nccl-tests where it has one, and otherwise funcol's.
std::string_view nccl_name(DType dtype);
std::string_view nccl_name(ReduceOp op);

}  // namespace funcol::tools::bench
