#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

namespace funcol::tools {

inline constexpr int64_t kMaxCaseFileBytes = int64_t{256} << 20;
inline constexpr int64_t kMaxCaseLineBytes = int64_t{16} << 20;

struct CaseLine {
  // From 1.
  int64_t number = 0;
  std::string text;
};

// The lines that are not blank. It reads the file once, so a pipe will do; "-" is standard input.
absl::StatusOr<std::vector<CaseLine>> read_case_lines(const std::string& path);

}  // namespace funcol::tools
