#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <string>

namespace funcol::tools {

inline constexpr int64_t kMaxCaseFileBytes = int64_t{256} << 20;
inline constexpr int64_t kMaxCaseLineBytes = int64_t{16} << 20;

struct CaseLine {
  // From 1.
  int64_t number = 0;
  // A line that is over the limit is cut short, but stays over the limit.
  std::string text;
};

// Passes each line that is not blank to `take`, until `take` returns false. The file is read once,
// a line at a time, so a pipe will do; "-" is standard input.
absl::Status read_case_lines(const std::string& path, absl::FunctionRef<bool(CaseLine)> take);

}  // namespace funcol::tools
