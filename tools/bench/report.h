#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bench/measure.h"
#include "common/platform.h"

namespace funcol::tools::bench {

struct Report {
  Collective collective = Collective::kAllReduce;
  int ranks = 1;
  Platform platform = {};
  bool on_gpu = false;
  Repeats repeats = {};
  std::vector<Row> rows = {};

  int64_t total_wrong() const;
};

// The table of nccl-tests, in parts so that each line can be shown when it is ready.
std::string table_header(const Report& report);
std::string table_line(const Row& row);
// On a GPU it starts with a second table, of funcol against its yardsticks.
std::string table_footer(const Report& report);

std::string to_json_text(const Report& report);

}  // namespace funcol::tools::bench
