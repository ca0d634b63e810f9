#include <absl/time/clock.h>

#include <iomanip>

#include "base/status.h"
#include "bench/sweep_flags.h"
#include "bench/sweep_row.h"

namespace funcol::tools::bench {
namespace {

using detail::text;

constexpr Column kSweepColumns[] = {{"size", 11, "(B)"},
                                    {"count", 13, "(elements)"},
                                    {"type", 9},
                                    {"redop", 7},
                                    {"root", 7},
                                    {"time", 9, "(us)"},
                                    {"algbw", 7, "(GB/s)"},
                                    {"busbw", 7, "(GB/s)"},
                                    {"#wrong", 6},
                                    {"time", 9, "(us)"},
                                    {"algbw", 7, "(GB/s)"},
                                    {"busbw", 7, "(GB/s)"},
                                    {"#wrong", 6}};
constexpr Column kBaselineColumns[] = {{"size", 11},  {"type", 9},   {"redop", 7},  {"root", 5},
                                       {"funcol", 9}, {"direct", 9}, {"extra", 8},  {"funcol", 8},
                                       {"direct", 8}, {"ratio", 6},  {"#wrong", 6}, {"kernel", 8},
                                       {"copy", 8},   {"ratio", 6},  {"#wrong", 6}};

std::vector<Column> sweep_columns(SweepStyle style) {
  std::vector<Column> columns(std::begin(kSweepColumns), std::end(kSweepColumns));
  for (Column& column : columns) {
    if (style.cpu_time && std::string_view(column.name) == "time") column.name = "cputime";
  }
  if (style.timestamps) columns.push_back({"timestamp", 20});
  return columns;
}

double bus_bandwidth(const SweepPoint& point, const Measurement& measurement) {
  const double remote_share = static_cast<double>(point.ranks - 1) / point.ranks;
  const double algorithm = bandwidth(point.bytes(), measurement);
  if (point.collective == Collective::kAllReduce) return algorithm * (2 * remote_share);
  return point.has_parts() ? algorithm * remote_share : algorithm;
}

// The next two functions need `row.direct`.
double extra_host_us(const SweepRow& row) {
  return (row.out_of_place.host_seconds - row.direct->host_seconds) * 1e6;
}

double bandwidth_ratio(const SweepRow& row) {
  return quotient(row.direct->seconds, row.out_of_place.seconds);
}

Cells point_cells(const SweepPoint& point) {
  return {text(point.bytes()), text(nccl_name(point.dtype)),
          text(point.reduces() ? nccl_name(point.op) : "none"),
          text(point.rooted() ? point.root : -1)};
}

std::string baseline_line(const SweepRow& row) {
  Cells cells = point_cells(row.point);
  if (row.direct) {
    cells.insert(cells.end(), {decimal(row.out_of_place.host_seconds * 1e6),
                               decimal(row.direct->host_seconds * 1e6), decimal(extra_host_us(row)),
                               decimal(bus_bandwidth(row.point, row.out_of_place)),
                               decimal(bus_bandwidth(row.point, *row.direct)),
                               decimal(bandwidth_ratio(row), 3), wrong_cell(row.direct->wrong)});
  } else {
    cells.insert(cells.end(), 7, "N/A");
  }
  if (const std::optional<KernelTimes>& packing = row.packing) {
    cells.insert(cells.end(), {decimal(bandwidth(packing->bytes, packing->kernel)),
                               decimal(bandwidth(packing->bytes, packing->copy)),
                               decimal(packing->ratio(), 3), wrong_cell(packing->wrong())});
  }
  return table_line(kBaselineColumns, cells, "# ");
}

// Every line starts with '#', so that whatever reads nccl-tests' table skips this one.
std::string baseline_table(absl::Span<const SweepRow> rows) {
  std::string table = text(
      "#\n# Out of place against direct NCCL calls, and packing against a device-to-device copy\n#",
      std::setw(65), "host time (us)", std::setw(25), "busbw (GB/s)", std::setw(32),
      "packing (GB/s)", '\n', heading(kBaselineColumns));
  for (const SweepRow& row : rows) table += baseline_line(row);
  return table + "#\n";
}

Json measurement_json(const SweepPoint& point, const std::optional<Measurement>& measurement) {
  if (!measurement) return std::nullopt;
  return Json::object({{"time_us", measurement->seconds * 1e6},
                       {"algbw", bandwidth(point.bytes(), *measurement)},
                       {"busbw", bus_bandwidth(point, *measurement)},
                       {"wrong", measurement->wrong}});
}

Json direct_json(const SweepRow& row) {
  if (!row.direct) return std::nullopt;
  return measurement_json(row.point, row.direct)
      .set("host_us", row.direct->host_seconds * 1e6)
      .set("funcol_host_us", row.out_of_place.host_seconds * 1e6)
      .set("extra_host_us", extra_host_us(row))
      .set("bandwidth_ratio", bandwidth_ratio(row));
}

Json packing_json(const std::optional<KernelTimes>& packing) {
  if (!packing) return std::nullopt;
  return Json::object({{"size", packing->bytes},
                       {"kernel_bw", bandwidth(packing->bytes, packing->kernel)},
                       {"copy_bw", bandwidth(packing->bytes, packing->copy)},
                       {"bandwidth_ratio", packing->ratio()},
                       {"wrong", packing->wrong()}});
}

Json row_json(const SweepRow& row) {
  const SweepPoint& point = row.point;
  return Json::object({{"size", point.bytes()},
                       {"count", point.count},
                       {"type", text(point.dtype)},
                       {"redop", point.reduces() ? Json(text(point.op)) : std::nullopt},
                       {"root", point.rooted() ? Json(point.root) : std::nullopt},
                       {"out_of_place", measurement_json(point, row.out_of_place)},
                       {"in_place", measurement_json(point, row.in_place)},
                       {"direct", direct_json(row)},
                       {"packing", packing_json(row.packing)}});
}

}  // namespace

std::string sweep_header(const SweepPoint& first, const Platform& platform,
                         const Repeats& repeats) {
  return text("# funcol bench: ", traits_of(first.collective).bench_name, "  ranks: ", first.ranks,
              "  backend: ", platform.backend, "  device: ", platform.device,
              "  warmup iters: ", repeats.warmups, "  iters: ", repeats.iterations,
              "  checks: ", repeats.checks, '\n', sweep_heading());
}

std::string sweep_heading(SweepStyle style) {
  return text("#\n#", std::setw(76), "out-of-place", std::setw(31), "in-place", '\n',
              heading(sweep_columns(style)));
}

std::string sweep_line(const SweepRow& row, SweepStyle style) {
  Cells cells = point_cells(row.point);
  cells.insert(cells.begin() + 1, text(row.point.count));
  for (const auto& each : {std::optional(row.out_of_place), row.in_place}) {
    if (!each) continue;
    cells.insert(cells.end(), {decimal((style.cpu_time ? each->host_seconds : each->seconds) * 1e6),
                               decimal(bandwidth(row.point.bytes(), *each)),
                               decimal(bus_bandwidth(row.point, *each)), wrong_cell(each->wrong)});
  }
  cells.resize(std::size(kSweepColumns), "N/A");
  if (style.timestamps) {
    cells.push_back(absl::FormatTime("%Y-%m-%d %H:%M:%S", absl::Now(), absl::LocalTimeZone()));
  }
  return table_line(sweep_columns(style), cells);
}

double mean_bus_bandwidth(absl::Span<const SweepRow> rows) {
  double sum = 0;
  int count = 0;
  for (const SweepRow& row : rows) {
    for (const auto& each : {std::optional(row.out_of_place), row.in_place}) {
      if (!each) continue;
      sum += bus_bandwidth(row.point, *each);
      ++count;
    }
  }
  return quotient(sum, count);
}

Report sweep_report(absl::Span<const SweepRow> rows, const Platform& platform,
                    const Harness& harness) {
  Report report;
  std::vector<Json> results;
  for (const SweepRow& row : rows) {
    results.push_back(row_json(row));
    report.wrong += row.out_of_place.wrong.value_or(0);
    if (row.in_place) report.wrong += row.in_place->wrong.value_or(0);
    if (row.direct) report.wrong += row.direct->wrong.value_or(0);
    if (row.packing) report.wrong += row.packing->wrong().value_or(0);
  }
  const double mean_bandwidth = mean_bus_bandwidth(rows);
  const bool checked = harness.repeats.checks > 0;
  report.text = text(harness.device_stream.device.is_cpu() ? "" : baseline_table(rows),
                     "# Out of bounds values : ",
                     checked ? text(report.wrong, report.wrong == 0 ? " OK" : " FAILED") : "N/A",
                     "\n# Avg bus bandwidth    : ", mean_bandwidth, "\n#\n");
  const SweepPoint& first = rows.front().point;
  report.json.set("collective", traits_of(first.collective).bench_name).set("ranks", first.ranks);
  report.finish_json(platform, harness.repeats, results);
  if (!checked) report.json.set("wrong", std::nullopt);
  report.json.set("avg_busbw", mean_bandwidth);
  return report;
}

}  // namespace funcol::tools::bench
