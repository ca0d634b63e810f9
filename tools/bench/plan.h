#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "bench/collective.h"

namespace funcol::tools::bench {

// The flags that choose the table's lines, as typed. The defaults are nccl-tests'.
struct Sweep {
  std::string collective = "all_reduce";
  std::string min_bytes = "32M";
  std::string max_bytes = "32M";
  std::string step_bytes = "1M";
  // Above 1, it is used in place of the step.
  int64_t step_factor = 1;
  // Each may be "all".
  std::string dtype = "float";
  std::string op = "sum";
  std::string root = "0";
};

// Such as "64", "1.5K" or "2GiB", in binary units, up to 1T.
absl::StatusOr<int64_t> parse_size(std::string_view text);

// At least one trial. "all" leaves out the pairs of dtype and op that cannot be reduced.
absl::StatusOr<std::vector<Trial>> plan_trials(const Sweep& sweep, int ranks);

// The spelling of nccl-tests where it has one, and otherwise funcol's.
std::string_view nccl_name(DType dtype);
std::string_view nccl_name(ReduceOp op);

}  // namespace funcol::tools::bench
