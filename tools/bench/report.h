// What the reports of `funcol bench` share.
#pragma once

#include <absl/types/span.h>

#include <cstdint>
#include <string>
#include <vector>

#include "bench/harness.h"
#include "common/json.h"
#include "common/platform.h"

namespace funcol::tools::bench {

// The outcome of a run. The command prints either `text` or `json`.
struct Report {
  std::string text = {};
  Json json = Json::object();
  int64_t wrong = 0;

  // Adds the members that end the document: the platform, the repeats and the results.
  void finish_json(const Platform& platform, const Repeats& repeats,
                   const std::vector<Json>& results);
};

// Every rank calls this, and rank 0 prints. Wrong values give kDataLoss on every rank. `world` is
// null where there is no job.
absl::Status print_report(const Report& report, bool json, const ProcessGroup* world);

struct Column {
  const char* name;
  // A negative width aligns to the left.
  int width;
  const char* unit = "";
};

using Cells = std::vector<std::string>;

// The columns' names, and then their units if they have any. Each line starts with `margin`.
std::string heading(absl::Span<const Column> columns, const char* margin = "# ");
// Missing cells at the end are "N/A".
std::string table_line(absl::Span<const Column> columns, Cells cells, const char* margin = "  ");

std::string decimal(double value, int places = 2);
std::string wrong_cell(WrongCount wrong);
// "met" or "MISSED". A time is "N/A" on a simulated device, which says nothing of a GPU.
const char* verdict(double ratio, double most);
const char* time_verdict(double ratio, double most, const Platform& platform);
// The total of two counts from the same run.
WrongCount add(WrongCount left, WrongCount right);

// 0 where the divisor is 0.
double quotient(double dividend, double divisor);
// In GB/s, where a GB is 10^9 bytes.
double bandwidth(int64_t bytes, const Measurement& measurement);

}  // namespace funcol::tools::bench
