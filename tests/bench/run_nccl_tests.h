#pragma once

#include <absl/strings/str_split.h>

#include "bench/run_bench.h"

namespace funcol::test {

inline const Strings kPrograms = {"all_reduce_perf", "all_gather_perf", "reduce_scatter_perf",
                                  "alltoall_perf",   "broadcast_perf",  "reduce_perf",
                                  "gather_perf",     "scatter_perf",    "sendrecv_perf"};

inline Strings words_of(const std::string& line) {
  return absl::StrSplit(line, ' ', absl::SkipEmpty());
}

// Runs `funcol` with the words of `line`, after `command`, which may be a launcher or `env`.
inline ProcessResult run_line(const std::string& line, Strings command = {}) {
  command.emplace_back(FUNCOL_COMMAND);
  for (const std::string& word : words_of(line)) command.push_back(word);
  return run_process(command);
}

// The cells of each line that is no comment.
inline std::vector<Strings> table_of(const ProcessResult& result) {
  std::vector<Strings> rows;
  for (const std::string& line : Strings(absl::StrSplit(result.out, '\n', absl::SkipEmpty()))) {
    if (line.front() != '#') rows.push_back(words_of(line));
  }
  return rows;
}

// A run that ended well, and whose table has `sizes` rows of 13 cells with nothing wrong.
inline void check_clean(const ProcessResult& result, size_t sizes) {
  INFO(result);
  REQUIRE(result.exit_status == 0);
  CHECK(contains(result.out, "\n# Out of bounds values : 0 OK\n# Avg bus bandwidth    : "));
  const std::vector<Strings> rows = table_of(result);
  CHECK(rows.size() == sizes);
  for (const Strings& row : rows) {
    REQUIRE(row.size() == 13);
    CHECK((row[8] == "0" && row[12] == "0"));
  }
}

}  // namespace funcol::test
