#include "bench/report.h"

#include <iomanip>
#include <nlohmann/json.hpp>
#include <optional>
#include <sstream>

#include "base/status.h"
#include "bench/packing.h"
#include "bench/plan.h"

namespace funcol::tools::bench {
namespace {

using detail::text;
using Json = nlohmann::ordered_json;
using Cells = std::vector<std::string>;

constexpr int kColumnWidths[] = {11, 13, 9, 7, 7, 9, 7, 7, 6, 9, 7, 7, 6};
constexpr int kYardstickWidths[] = {11, 9, 7, 5, 9, 9, 8, 8, 8, 6, 6, 8, 8, 6, 6};

double quotient(double dividend, double divisor) { return divisor > 0 ? dividend / divisor : 0; }

// In GB/s, where a GB is 10^9 bytes.
double bandwidth(int64_t bytes, const Measurement& measurement) {
  return quotient(static_cast<double>(bytes), measurement.seconds) / 1e9;
}

double algorithm_bandwidth(const Trial& trial, const Measurement& measurement) {
  return bandwidth(trial.bytes(), measurement);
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

// These three are for a row that has what they compare.
double extra_host_us(const Row& row) {
  return (row.out_of_place.host_seconds - row.direct->host_seconds) * 1e6;
}

double bandwidth_ratio(const Row& row) {
  return quotient(row.direct->seconds, row.out_of_place.seconds);
}

double packing_ratio(const Row& row) {
  return quotient(row.device_copy->seconds, row.packing->seconds);
}

std::optional<int64_t> wrong_copies(const Row& row) {
  if (!row.packing->wrong) return std::nullopt;
  return *row.packing->wrong + *row.device_copy->wrong;
}

std::string decimal(double value, int places = 2) {
  return text(std::fixed, std::setprecision(places), value);
}

std::string count_text(std::optional<int64_t> count) { return count ? text(*count) : "N/A"; }

Json count_json(std::optional<int64_t> count) { return count ? Json(*count) : Json(); }

std::string aligned(char margin, const Cells& cells, absl::Span<const int> widths = kColumnWidths) {
  std::ostringstream line;
  line << margin;
  for (size_t column = 0; column < cells.size(); ++column) {
    line << ' ' << std::setw(widths[column]) << cells[column];
  }
  line << '\n';
  return line.str();
}

void add_cells(const Trial& trial, const std::optional<Measurement>& measurement, Cells& cells) {
  if (!measurement) {
    cells.insert(cells.end(), 4, "N/A");
    return;
  }
  cells.insert(
      cells.end(),
      {decimal(measurement->seconds * 1e6), decimal(algorithm_bandwidth(trial, *measurement)),
       decimal(bus_bandwidth(trial, *measurement)), count_text(measurement->wrong)});
}

Cells kind_cells(const Trial& trial) {
  return {text(nccl_name(trial.dtype)), text(trial.traits().reduces ? nccl_name(trial.op) : "none"),
          text(trial.traits().rooted ? trial.root : -1)};
}

std::string yardstick_line(const Row& row) {
  const Trial& trial = row.trial;
  Cells cells = kind_cells(trial);
  cells.insert(cells.begin(), text(trial.bytes()));
  if (row.direct) {
    cells.insert(cells.end(), {decimal(row.out_of_place.host_seconds * 1e6),
                               decimal(row.direct->host_seconds * 1e6), decimal(extra_host_us(row)),
                               decimal(bus_bandwidth(trial, row.out_of_place)),
                               decimal(bus_bandwidth(trial, *row.direct)),
                               decimal(bandwidth_ratio(row), 3), count_text(row.direct->wrong)});
  } else {
    cells.insert(cells.end(), 7, "N/A");
  }
  if (row.packing) {
    cells.insert(cells.end(), {decimal(bandwidth(packed_bytes(trial), *row.packing)),
                               decimal(bandwidth(packed_bytes(trial), *row.device_copy)),
                               decimal(packing_ratio(row), 3), count_text(wrong_copies(row))});
  }
  cells.resize(std::size(kYardstickWidths), "N/A");
  return aligned('#', cells, kYardstickWidths);
}

// Its lines are comments to whatever reads nccl-tests' table.
std::string yardstick_table(const Report& report) {
  std::string table = text(
      "#\n# Out of place against direct NCCL calls, and packing against a device-to-device copy\n#",
      std::setw(65), "host time (us)", std::setw(25), "busbw (GB/s)", std::setw(32),
      "packing (GB/s)", '\n',
      aligned('#',
              {"size", "type", "redop", "root", "funcol", "direct", "extra", "funcol", "direct",
               "ratio", "#wrong", "kernel", "copy", "ratio", "#wrong"},
              kYardstickWidths));
  for (const Row& row : report.rows) table += yardstick_line(row);
  return table + "#\n";
}

Json json_of(const Trial& trial, const std::optional<Measurement>& measurement) {
  if (!measurement) return nullptr;
  return {{"time_us", measurement->seconds * 1e6},
          {"algbw", algorithm_bandwidth(trial, *measurement)},
          {"busbw", bus_bandwidth(trial, *measurement)},
          {"wrong", count_json(measurement->wrong)}};
}

Json direct_json(const Row& row) {
  if (!row.direct) return nullptr;
  Json json = json_of(row.trial, row.direct);
  json["host_us"] = row.direct->host_seconds * 1e6;
  json["funcol_host_us"] = row.out_of_place.host_seconds * 1e6;
  json["extra_host_us"] = extra_host_us(row);
  json["bandwidth_ratio"] = bandwidth_ratio(row);
  return json;
}

Json packing_json(const Row& row) {
  if (!row.packing) return nullptr;
  const int64_t bytes = packed_bytes(row.trial);
  return {{"size", bytes},
          {"kernel_bw", bandwidth(bytes, *row.packing)},
          {"copy_bw", bandwidth(bytes, *row.device_copy)},
          {"bandwidth_ratio", packing_ratio(row)},
          {"wrong", count_json(wrong_copies(row))}};
}

Json json_of(const Row& row) {
  const Trial& trial = row.trial;
  return {{"size", trial.bytes()},
          {"count", trial.count},
          {"type", text(trial.dtype)},
          {"redop", trial.traits().reduces ? Json(text(trial.op)) : Json()},
          {"root", trial.traits().rooted ? Json(trial.root) : Json()},
          {"out_of_place", json_of(trial, row.out_of_place)},
          {"in_place", json_of(trial, row.in_place)},
          {"direct", direct_json(row)},
          {"packing", packing_json(row)}};
}

}  // namespace

int64_t Report::total_wrong() const {
  int64_t total = 0;
  for (const Row& row : rows) {
    total += row.out_of_place.wrong.value_or(0);
    for (const auto& other : {row.in_place, row.direct, row.packing, row.device_copy}) {
      if (other) total += other->wrong.value_or(0);
    }
  }
  return total;
}

std::string table_header(const Report& report) {
  return text("# funcol bench: ", traits_of(report.collective).name, "  ranks: ", report.ranks,
              "  backend: ", report.platform.backend, "  device: ", report.platform.device,
              "  warmup iters: ", report.repeats.warmups, "  iters: ", report.repeats.iterations,
              "  checks: ", report.repeats.checks, "\n#\n#", std::setw(76), "out-of-place",
              std::setw(31), "in-place", '\n',
              aligned('#', {"size", "count", "type", "redop", "root", "time", "algbw", "busbw",
                            "#wrong", "time", "algbw", "busbw", "#wrong"}),
              aligned('#', {"(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "", "(us)",
                            "(GB/s)", "(GB/s)"}));
}

std::string table_line(const Row& row) {
  const Trial& trial = row.trial;
  Cells cells = kind_cells(trial);
  cells.insert(cells.begin(), {text(trial.bytes()), text(trial.count)});
  add_cells(trial, row.out_of_place, cells);
  add_cells(trial, row.in_place, cells);
  return aligned(' ', cells);
}

std::string table_footer(const Report& report) {
  const int64_t wrong = report.total_wrong();
  const std::string verdict =
      report.repeats.checks == 0 ? "N/A" : text(wrong, wrong == 0 ? " OK" : " FAILED");
  return text(report.on_gpu ? yardstick_table(report) : "", "# Out of bounds values : ", verdict,
              "\n# Avg bus bandwidth    : ", mean_bus_bandwidth(report), "\n#\n");
}

std::string to_json_text(const Report& report) {
  Json results = Json::array();
  for (const Row& row : report.rows) results.push_back(json_of(row));
  const Json document = {
      {"collective", text(traits_of(report.collective).name)},
      {"ranks", report.ranks},
      {"backend", report.platform.backend},
      {"device", report.platform.device},
      {"warmup_iters", report.repeats.warmups},
      {"iters", report.repeats.iterations},
      {"checks", report.repeats.checks},
      {"results", std::move(results)},
      {"wrong", report.repeats.checks == 0 ? Json() : Json(report.total_wrong())},
      {"avg_busbw", mean_bus_bandwidth(report)}};
  return document.dump(2) + '\n';
}

}  // namespace funcol::tools::bench
