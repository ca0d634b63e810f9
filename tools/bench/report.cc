#include "bench/report.h"

#include <iomanip>
#include <nlohmann/json.hpp>
#include <optional>
#include <sstream>

#include "base/status.h"
#include "bench/plan.h"

namespace funcol::tools::bench {
namespace {

using detail::text;
using Json = nlohmann::ordered_json;
using Cells = std::vector<std::string>;

constexpr int kColumnWidths[] = {11, 13, 9, 7, 7, 9, 7, 7, 6, 9, 7, 7, 6};

// In GB/s, where a GB is 10^9 bytes.
double algorithm_bandwidth(const Trial& trial, const Measurement& measurement) {
  return measurement.seconds > 0 ? static_cast<double>(trial.bytes()) / measurement.seconds / 1e9
                                 : 0;
}

double bus_bandwidth(const Trial& trial, const Measurement& measurement) {
  return algorithm_bandwidth(trial, measurement) * trial.bus_factor();
}

double mean_bus_bandwidth(const Report& report) {
  double sum = 0;
  int count = 0;
  for (const Row& row : report.rows) {
    sum += bus_bandwidth(row.trial, row.out_of_place);
    if (row.in_place) sum += bus_bandwidth(row.trial, *row.in_place);
    count += row.in_place ? 2 : 1;
  }
  return count == 0 ? 0 : sum / count;
}

std::string decimal(double value) { return text(std::fixed, std::setprecision(2), value); }

std::string aligned(char margin, const Cells& cells) {
  std::ostringstream line;
  line << margin;
  for (size_t column = 0; column < cells.size(); ++column) {
    line << ' ' << std::setw(kColumnWidths[column]) << cells[column];
  }
  line << '\n';
  return line.str();
}

void add_cells(const Trial& trial, const std::optional<Measurement>& measurement, Cells& cells) {
  if (!measurement) {
    cells.insert(cells.end(), 4, "N/A");
    return;
  }
  cells.insert(cells.end(), {decimal(measurement->seconds * 1e6),
                             decimal(algorithm_bandwidth(trial, *measurement)),
                             decimal(bus_bandwidth(trial, *measurement)),
                             measurement->wrong ? text(*measurement->wrong) : "N/A"});
}

Json json_of(const Trial& trial, const std::optional<Measurement>& measurement) {
  if (!measurement) return nullptr;
  return {{"time_us", measurement->seconds * 1e6},
          {"algbw", algorithm_bandwidth(trial, *measurement)},
          {"busbw", bus_bandwidth(trial, *measurement)},
          {"wrong", measurement->wrong ? Json(*measurement->wrong) : Json()}};
}

Json json_of(const Row& row) {
  const Trial& trial = row.trial;
  return {{"size", trial.bytes()},
          {"count", trial.count},
          {"type", text(trial.dtype)},
          {"redop", trial.traits().reduces ? Json(text(trial.op)) : Json()},
          {"root", trial.traits().rooted ? Json(trial.root) : Json()},
          {"out_of_place", json_of(trial, row.out_of_place)},
          {"in_place", json_of(trial, row.in_place)}};
}

}  // namespace

int64_t Report::total_wrong() const {
  int64_t total = 0;
  for (const Row& row : rows) {
    total += row.out_of_place.wrong.value_or(0);
    if (row.in_place) total += row.in_place->wrong.value_or(0);
  }
  return total;
}

std::string table_header(const Report& report) {
  return text("# funcol bench: ", traits_of(report.collective).name, "  ranks: ", report.ranks,
              "  backend: ", report.backend, "  warmup iters: ", report.repeats.warmups,
              "  iters: ", report.repeats.iterations, "  checks: ", report.repeats.checks, "\n#\n#",
              std::setw(76), "out-of-place", std::setw(31), "in-place", '\n',
              aligned('#', {"size", "count", "type", "redop", "root", "time", "algbw", "busbw",
                            "#wrong", "time", "algbw", "busbw", "#wrong"}),
              aligned('#', {"(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "", "(us)",
                            "(GB/s)", "(GB/s)"}));
}

std::string table_line(const Row& row) {
  const Trial& trial = row.trial;
  Cells cells = {text(trial.bytes()), text(trial.count), text(nccl_name(trial.dtype)),
                 text(trial.traits().reduces ? nccl_name(trial.op) : "none"),
                 text(trial.traits().rooted ? trial.root : -1)};
  add_cells(trial, row.out_of_place, cells);
  add_cells(trial, row.in_place, cells);
  return aligned(' ', cells);
}

std::string table_footer(const Report& report) {
  const int64_t wrong = report.total_wrong();
  const std::string verdict =
      report.repeats.checks == 0 ? "N/A" : text(wrong, wrong == 0 ? " OK" : " FAILED");
  return text("# Out of bounds values : ", verdict,
              "\n# Avg bus bandwidth    : ", mean_bus_bandwidth(report), "\n#\n");
}

std::string to_json_text(const Report& report) {
  Json results = Json::array();
  for (const Row& row : report.rows) results.push_back(json_of(row));
  const Json document = {
      {"collective", text(traits_of(report.collective).name)},
      {"ranks", report.ranks},
      {"backend", report.backend},
      {"warmup_iters", report.repeats.warmups},
      {"iters", report.repeats.iterations},
      {"checks", report.repeats.checks},
      {"results", std::move(results)},
      {"wrong", report.repeats.checks == 0 ? Json() : Json(report.total_wrong())},
      {"avg_busbw", mean_bus_bandwidth(report)}};
  return document.dump(2) + '\n';
}

}  // namespace funcol::tools::bench
