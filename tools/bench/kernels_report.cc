#include <absl/strings/str_format.h>

#include "base/status.h"
#include "bench/kernels.h"
#include "common/json.h"
#include "common/printable.h"

namespace funcol::tools::bench {
namespace {

double kernel_bandwidth(const KernelRow& row) { return 1e-9 * row.bytes / row.kernel.seconds; }
double copy_bandwidth(const KernelRow& row) { return 1e-9 * row.bytes / row.copy_seconds; }
double ratio(const KernelRow& row) { return row.copy_seconds / row.kernel.seconds; }

}  // namespace

std::string kernels_table(const KernelReport& report) {
  std::string table = detail::text("# funcol's kernels on ", printable(report.device),
                                   "\n# Bandwidths count the bytes read and the bytes written.\n");
  constexpr char kHeading[] = "# %-22s %11s %9s %9s %9s %6s %7s\n";
  absl::StrAppendFormat(&table, kHeading, "task", "moved", "time", "kernel", "copy", "ratio",
                        "#wrong");
  absl::StrAppendFormat(&table, kHeading, "", "(B)", "(us)", "(GB/s)", "(GB/s)", "", "");
  for (const KernelRow& row : report.rows) {
    absl::StrAppendFormat(&table, "  %-22s %11d %9.1f %9.1f %9.1f %6.3f %7s\n",
                          std::string(row.name), row.bytes, row.kernel.seconds * 1e6,
                          kernel_bandwidth(row), copy_bandwidth(row), ratio(row),
                          row.kernel.wrong ? std::to_string(*row.kernel.wrong) : "N/A");
  }
  return table;
}

std::string kernels_json(const KernelReport& report) {
  std::vector<Json> results;
  for (const KernelRow& row : report.rows) {
    Json json = Json::object().set("task", row.name).set("moved", row.bytes);
    json.set("time_us", row.kernel.seconds * 1e6).set("kernel_bw", kernel_bandwidth(row));
    json.set("copy_bw", copy_bandwidth(row)).set("bandwidth_ratio", ratio(row));
    if (row.kernel.wrong) json.set("wrong", *row.kernel.wrong);
    results.push_back(json);
  }
  Json json = Json::object().set("device", report.device);
  json.set("warmup_iters", report.repeats.warmups).set("iters", report.repeats.iterations);
  json.set("checks", report.repeats.checks);
  if (report.repeats.checks > 0) json.set("wrong", report.total_wrong());
  return json.set("results", results).text() + '\n';
}

}  // namespace funcol::tools::bench
