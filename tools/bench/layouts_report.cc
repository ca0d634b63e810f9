#include <absl/strings/str_format.h>

#include "base/status.h"
#include "bench/layouts.h"
#include "common/json.h"
#include "common/printable.h"

namespace funcol::tools::bench {
namespace {

double time_ratio(const LayoutRow& row) {
  return row.bare.seconds > 0 ? row.dtensor.seconds / row.bare.seconds : 0;
}

double memory_ratio(const LayoutMemory& memory) {
  return static_cast<double>(memory.use.peak) / static_cast<double>(memory.input_and_result());
}

std::string against_target(double ratio, double most) {
  return absl::StrFormat("%7.3f %6s", ratio, ratio <= most ? "met" : "MISSED");
}

// A simulated device's times say nothing of a GPU's.
std::string time_cells(const LayoutRow& row, const Platform& platform) {
  return is_simulated(platform.device) ? absl::StrFormat("%7.3f %6s", time_ratio(row), "N/A")
                                       : against_target(time_ratio(row), kMostTimeRatio);
}

std::string memory_cells(const std::optional<LayoutMemory>& memory) {
  if (!memory) return absl::StrFormat("%9s %9s %7s %6s", "N/A", "N/A", "N/A", "N/A");
  return absl::StrFormat("%9.1f %9.1f %s", memory->use.peak / 0x1p20,
                         memory->input_and_result() / 0x1p20,
                         against_target(memory_ratio(*memory), kMostMemoryRatio));
}

tools::Json timing_json(const LayoutTiming& timing) {
  tools::Json json = tools::Json::object().set("time_us", timing.seconds * 1e6);
  if (timing.wrong) json.set("wrong", *timing.wrong);
  if (timing.memory) {
    json.set("peak_bytes", timing.memory->use.peak).set("held_bytes", timing.memory->use.held);
    json.set("apart_bytes", timing.memory->apart);
  }
  return json;
}

}  // namespace

std::string layouts_table(const LayoutReport& report) {
  std::string table =
      detail::text("# Moves between layouts on ", report.ranks, " ranks, ",
                   printable(describe(report.platform)), "\n# Times are medians of ",
                   report.repeats.iterations, " calls. Memory is summed over the ranks.\n");
  for (const LayoutRow& row : report.rows) {
    table += detail::text("# ", row.name, ": ", row.from, "\n#       to ", row.to, ", beside ",
                          row.bare_call, "\n");
  }
  constexpr char kHeading[] = "# %-7s %11s %10s %10s %7s %6s %9s %9s %7s %6s %7s\n";
  absl::StrAppendFormat(&table, kHeading, "move", "size", "time", "bare", "ratio", "target", "peak",
                        "in+result", "ratio", "target", "#wrong");
  absl::StrAppendFormat(&table, kHeading, "", "(B)", "(us)", "(us)", "",
                        absl::StrFormat("%.2f", kMostTimeRatio), "(MiB)", "(MiB)", "",
                        absl::StrFormat("%.2f", kMostMemoryRatio), "");
  for (const LayoutRow& row : report.rows) {
    absl::StrAppendFormat(
        &table, "  %-7s %11d %10.1f %10.1f %s %s %7s\n", row.name, row.bytes,
        row.dtensor.seconds * 1e6, row.bare.seconds * 1e6, time_cells(row, report.platform),
        memory_cells(row.dtensor.memory),
        row.dtensor.wrong ? std::to_string(*row.dtensor.wrong + *row.bare.wrong) : "N/A");
  }
  return table;
}

std::string layouts_json(const LayoutReport& report) {
  std::vector<tools::Json> results;
  for (const LayoutRow& row : report.rows) {
    tools::Json json = tools::Json::object().set("move", row.name).set("from", row.from);
    json.set("to", row.to).set("bare_call", row.bare_call).set("size", row.bytes);
    json.set("dtensor", timing_json(row.dtensor)).set("bare", timing_json(row.bare));
    json.set("time_ratio", time_ratio(row));
    if (row.dtensor.memory) json.set("memory_ratio", memory_ratio(*row.dtensor.memory));
    results.push_back(json);
  }
  tools::Json json = tools::Json::object().set("ranks", report.ranks);
  json.set("backend", report.platform.backend).set("device", report.platform.device);
  json.set("warmup_iters", report.repeats.warmups).set("iters", report.repeats.iterations);
  json.set("checks", report.repeats.checks);
  if (report.repeats.checks > 0) json.set("wrong", report.total_wrong());
  return json.set("results", results).text() + '\n';
}

}  // namespace funcol::tools::bench
