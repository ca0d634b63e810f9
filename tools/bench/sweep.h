// The default mode of `funcol bench`: one collective over a range of sizes, as in nccl-tests.
#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <optional>
#include <ostream>
#include <string>

#include "bench/harness.h"
#include "bench/kernels.h"
#include "bench/report.h"
#include "bench/sweep_point.h"

namespace funcol::tools::bench {

struct SweepRow {
  SweepPoint point;
  Measurement out_of_place = {};
  std::optional<Measurement> in_place = {};
  // On a GPU, where they apply.
  std::optional<Measurement> direct = {};
  std::optional<Packing> packing = {};
};

// Every rank calls this, and gets the same report. The table's header and lines go to `progress`,
// unless it is null, as they become ready; the report's text is the rest of the table.
absl::StatusOr<Report> run_sweep(Harness harness, absl::Span<const SweepPoint> points,
                                 std::ostream* progress);

// The parts of the output, in sweep_report.cc.
std::string sweep_header(const SweepPoint& first, const Platform& platform, const Repeats& repeats);
std::string sweep_line(const SweepRow& row);
Report sweep_report(absl::Span<const SweepRow> rows, const Platform& platform,
                    const Harness& harness);

}  // namespace funcol::tools::bench
