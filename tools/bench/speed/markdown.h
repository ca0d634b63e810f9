// The parts of the benchmarks' tables.
#pragma once

#include <absl/strings/str_join.h>

#include <cstdint>
#include <string>
#include <utility>

#include "base/status.h"
#include "bench/report.h"

namespace funcol::tools::speed {

inline std::string markdown_row(const bench::Cells& cells) {
  return "| " + absl::StrJoin(cells, " | ") + " |\n";
}

// Starts a table, after an empty line.
inline std::string markdown_heading(const bench::Cells& names) {
  std::string rule = "|";
  for (size_t column = 0; column < names.size(); ++column) rule += "---|";
  return '\n' + markdown_row(names) + rule + '\n';
}

// Such as "16 KiB", in the largest unit that is exact.
inline std::string size_name(int64_t bytes) {
  for (const auto& [unit, name] : {std::pair(1 << 20, " MiB"), std::pair(1'000'000, " MB"),
                                   std::pair(1 << 10, " KiB"), std::pair(1'000, " kB")}) {
    if (bytes % unit == 0) return detail::text(bytes / unit, name);
  }
  return detail::text(bytes, " B");
}

}  // namespace funcol::tools::speed
