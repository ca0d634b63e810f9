#include "bench/report.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <iostream>

#include "base/status.h"

namespace funcol::tools::bench {

void Report::finish_json(const Platform& platform, const Repeats& repeats,
                         const std::vector<Json>& results) {
  if (!platform.backend.empty()) json.set("backend", platform.backend);
  json.set("device", platform.device).set("warmup_iters", repeats.warmups);
  json.set("iters", repeats.iterations).set("checks", repeats.checks).set("results", results);
  if (repeats.checks > 0) json.set("wrong", wrong);
}

absl::Status print_report(const Report& report, bool json, const ProcessGroup* world) {
  if (world == nullptr || world->rank() == 0) {
    std::cout << (json ? report.json.text() + '\n' : report.text) << std::flush;
    if (!std::cout) return absl::UnavailableError("cannot write the results");
  }
  // A launcher may end the job as soon as any rank exits with a failure.
  if (world != nullptr) FUNCOL_RETURN_IF_ERROR(world->barrier().wait());
  if (report.wrong == 0) return absl::OkStatus();
  return absl::DataLossError(detail::text("wrong values: ", report.wrong));
}

std::string heading(absl::Span<const Column> columns, const char* margin) {
  Cells names;
  Cells units;
  for (const Column& column : columns) {
    names.emplace_back(column.name);
    units.emplace_back(column.unit);
  }
  const bool has_units = !std::ranges::all_of(units, &std::string::empty);
  return table_line(columns, names, margin) + (has_units ? table_line(columns, units, margin) : "");
}

std::string table_line(absl::Span<const Column> columns, Cells cells, const char* margin) {
  cells.resize(columns.size(), "N/A");
  std::string line = margin;
  for (size_t index = 0; index < columns.size(); ++index) {
    absl::StrAppendFormat(&line, "%*s ", columns[index].width, cells[index]);
  }
  absl::StripTrailingAsciiWhitespace(&line);
  return line + '\n';
}

std::string decimal(double value, int places) { return absl::StrFormat("%.*f", places, value); }

std::string wrong_cell(WrongCount wrong) { return wrong ? std::to_string(*wrong) : "N/A"; }

const char* verdict(double ratio, double most) { return ratio <= most ? "met" : "MISSED"; }

const char* time_verdict(double ratio, double most, const Platform& platform) {
  return is_simulated(platform.device) ? "N/A" : verdict(ratio, most);
}

WrongCount add(WrongCount left, WrongCount right) {
  return left && right ? WrongCount(*left + *right) : std::nullopt;
}

double quotient(double dividend, double divisor) { return divisor > 0 ? dividend / divisor : 0; }

double bandwidth(int64_t bytes, const Measurement& measurement) {
  return quotient(static_cast<double>(bytes), measurement.seconds) / 1e9;
}

}  // namespace funcol::tools::bench
