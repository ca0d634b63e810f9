// What a sweep measures at each point, and how the figures are reported.
#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstdint>
#include <optional>
#include <string>

#include "bench/harness.h"
#include "bench/report.h"
#include "bench/sweep_point.h"

namespace funcol::tools::bench {

// A GPU kernel that moves `bytes`, beside a device-to-device copy that moves as many.
struct KernelTimes {
  int64_t bytes = 0;
  Measurement kernel = {};
  Measurement copy = {};

  double ratio() const { return quotient(copy.seconds, kernel.seconds); }
  WrongCount wrong() const { return add(kernel.wrong, copy.wrong); }
};

// Times the kernel that interleaves the rows of two blocks, as a gather along the last dim does.
// `bytes` is rounded down to whole rows.
absl::StatusOr<KernelTimes> measure_packing(const Harness& harness, int64_t bytes);

struct SweepRow {
  SweepPoint point;
  Measurement out_of_place = {};
  std::optional<Measurement> in_place = {};
  // On a GPU, where they apply.
  std::optional<Measurement> direct = {};
  std::optional<KernelTimes> packing = {};
};

// What `SweepRow::in_place` holds for a collective whose buffers may not overlap.
enum class WithoutInPlace { kSkip, kTimeTwoBuffers };

// Every rank calls this. The row has no baselines.
absl::StatusOr<SweepRow> measure_point(Harness harness, const SweepPoint& point,
                                       WithoutInPlace without_in_place);

// The call that runs several of `collective` as one, if funcol has such a call.
std::optional<Collective> coalesced_form(Collective collective);

// nccl-tests' -C and -S.
struct SweepStyle {
  // Shows Measurement::host_seconds as the time.
  bool cpu_time = false;
  bool timestamps = false;
};

// A line that describes the run, and then sweep_heading.
std::string sweep_header(const SweepPoint& first, const Platform& platform, const Repeats& repeats);
std::string sweep_heading(SweepStyle style = {});
std::string sweep_line(const SweepRow& row, SweepStyle style = {});
// Over the rows' out-of-place and in-place figures.
double mean_bus_bandwidth(absl::Span<const SweepRow> rows);
Report sweep_report(absl::Span<const SweepRow> rows, const Platform& platform,
                    const Harness& harness);

}  // namespace funcol::tools::bench
