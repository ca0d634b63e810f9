#include "bench/nccl_tests/command.h"

#include <absl/strings/str_join.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <atomic>
#include <iostream>
#include <utility>
#include <vector>

#include "base/status.h"
#include "bench/nccl_tests/flags.h"
#include "bench/nccl_tests/header.h"
#include "bench/nccl_tests/ranks.h"
#include "bench/sweep_row.h"

namespace funcol::tools::bench::nccl_tests {
namespace {

using detail::invalid;

constexpr char kHelpFooter[] = R"(Examples:
  funcol all_reduce_perf -b 8 -e 128M -f 2 -g 4
  mpirun -n 8 funcol all_gather_perf -b 8 -e 1G -f 2 -g 1 -n 100

The job has processes x threads x GPUs ranks. Without a GPU they use host memory, and the header says
so. NCCL_TESTS_DEVICE names a process's first GPU. With NCCL_TESTS_MIN_BW, a mean bus bandwidth under
nine tenths of that many GB/s fails.

Exit status: 0 good, 1 a wrong value, a failed call or too little bandwidth, 2 bad usage.)";

std::vector<std::string> program_names() {
  std::vector<std::string> names;
  for (const CollectiveTraits& row : kCollectiveTable) {
    if (!row.bench_name.empty()) names.push_back(program_for(row.bench_name));
  }
  return names;
}

absl::StatusOr<Harness> make_harness(const Flags& flags, const ProcessGroup& world) {
  using enum Batching::Blocking;
  FUNCOL_ASSIGN_OR_RETURN(const DeviceStream device_stream,
                          get_device_stream(world.device(), flags.null_stream != 0 ? 0 : 1));
  Harness harness = {.world = &world,
                     .device_stream = device_stream,
                     .repeats = flags.repeats,
                     .batching = {.aggregated = flags.aggregated,
                                  .blocking = static_cast<Batching::Blocking>(flags.blocking),
                                  .graph_launches = flags.graph_launches,
                                  .average = static_cast<Batching::Average>(flags.average),
                                  .connects_first = true}};
  Repeats& repeats = harness.repeats;
  // Collectives that are each waited for cannot start together.
  if (harness.batching.blocking == kTimedBarrier || harness.batching.blocking == kNoBarrier) {
    repeats.iterations *= std::exchange(harness.batching.aggregated, 1);
  }
  // On a GPU the harness warms up in whole batches, and -w counts iterations.
  if (!world.device().is_cpu() && repeats.warmups > 0) {
    repeats.warmups = (repeats.warmups - 1) / repeats.iterations + 1;
  }
  return harness;
}

// Each dtype, op and root has all of its cycles over the sizes before the next begins.
absl::StatusOr<std::vector<SweepRow>> run_cycles(const Flags& flags, const Harness& harness,
                                                 absl::Span<const SweepPoint> points,
                                                 absl::FunctionRef<void(const SweepRow&)> show) {
  std::vector<SweepRow> rows;
  while (!points.empty()) {
    const auto next = std::ranges::find_if(points, [&](const SweepPoint& point) {
      const SweepPoint& first = points.front();
      return point.dtype != first.dtype || point.op != first.op || point.root != first.root;
    });
    const absl::Span<const SweepPoint> sizes = points.first(next - points.begin());
    for (int64_t cycle = 0; flags.cycles == 0 || cycle < flags.cycles; ++cycle) {
      for (const SweepPoint& point : sizes) {
        FUNCOL_ASSIGN_OR_RETURN(const SweepRow row,
                                measure_point(harness, point, WithoutInPlace::kTimeTwoBuffers));
        show(row);
        if (flags.cycles != 0) rows.push_back(row);
      }
    }
    points.remove_prefix(sizes.size());
  }
  return rows;
}

// Rank 0 prints. A wrong value gives kDataLoss, and too little bandwidth kOutOfRange.
absl::Status run_benchmark(const Flags& flags, const LocalRanks& ranks,
                           absl::Span<const SweepPoint> points, const ProcessGroup& world) {
  FUNCOL_ASSIGN_OR_RETURN(Harness harness, make_harness(flags, world));
  FUNCOL_ASSIGN_OR_RETURN(const Platform platform, platform_of(world));
  FUNCOL_ASSIGN_OR_RETURN(const std::string header,
                          make_header(flags, ranks, world, platform, points.front().collective));
  const SweepStyle style = {.cpu_time = flags.cpu_time != 0, .timestamps = flags.timestamps != 0};
  const bool prints = world.rank() == 0 && !flags.json;
  // Also on standard error, for scripts that keep only the figures.
  if (world.rank() == 0 && world.device().is_cpu() && chosen_backend(flags.backend).empty()) {
    std::cerr << "# funcol: no GPU can be used, so host memory is timed\n";
  }
  if (prints) std::cout << header << sweep_heading(style) << std::flush;
  const auto show = [&](const SweepRow& row) {
    if (prints) std::cout << sweep_line(row, style) << std::flush;
  };
  FUNCOL_ASSIGN_OR_RETURN(const auto rows, run_cycles(flags, harness, points, show));

  harness.repeats = flags.repeats;  // The report gives the counts as they were typed.
  Report report = sweep_report(rows, platform, harness);
  const double mean = mean_bus_bandwidth(rows);
  report.text = make_footer(flags, report.wrong, mean);
  report.json.set("agg_iters", flags.aggregated).set("blocking", flags.blocking);
  report.json.set("graph_launches", flags.graph_launches).set("average", flags.average);
  FUNCOL_RETURN_IF_ERROR(print_report(report, flags.json, &world));
  if (!is_too_slow(flags, mean)) return absl::OkStatus();
  return absl::OutOfRangeError(
      detail::text("the mean bus bandwidth, ", mean, " GB/s, is too low for NCCL_TESTS_MIN_BW"));
}

int run_job(const Flags& flags) {
  const absl::StatusOr<LocalRanks> ranks = plan_local_ranks(flags);
  if (!ranks.ok()) return complain_of_start(ranks.status());
  const auto points = sweep_points(flags.sweep, ranks->world_size);
  if (!points.ok()) return complain_of_start(points.status());
  // The host holds each aggregated collective's buffers, but a GPU's inputs only one at a time.
  const absl::Status fits =
      check_memory(int64_t{ranks->count} * (ranks->first_device ? 1 : flags.aggregated),
                   std::ranges::max(*points, {}, &SweepPoint::bytes).bytes());
  if (!fits.ok()) return complain_of_start(fits);

  std::atomic<bool> started = false;  // Read after the threads have been joined.
  const absl::Status status = run_local_ranks(flags, *ranks, [&](const ProcessGroup& world) {
    started = true;
    return run_benchmark(flags, *ranks, *points, world);
  });
  if (status.ok()) return kExitGood;
  if (!started) return complain_of_start(status);
  // Every rank has the verdict, and rank 0's process alone reports it.
  const bool is_verdict = absl::IsDataLoss(status) || absl::IsOutOfRange(status);
  return is_verdict && ranks->first_rank != 0 ? kExitCheckFailed
                                              : complain(status, kExitCheckFailed);
}

}  // namespace

bool is_program(std::string_view name) { return std::ranges::count(program_names(), name) > 0; }

int run_program(const std::string& name, int argc, const char* const* argv) {
  if (!is_program(name)) {
    return complain_of_start(invalid("funcol has no ", name, "; of nccl-tests' programs it has ",
                                     absl::StrJoin(program_names(), ", ")));
  }
  Flags flags;
  flags.program = name;
  flags.sweep.collective = name.substr(0, name.rfind('_'));
  CLI::App parser("Times funcol's collective, with the flags and the table of nccl-tests.", name);
  parser.footer(kHelpFooter);
  add_flags(parser, flags);
  try {
    parser.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return parser.exit(error) == 0 ? kExitGood : kExitBadUsage;
  }
  const absl::Status status = finish_flags(parser, flags);
  return status.ok() ? run_job(flags) : complain_of_start(status);
}

}  // namespace funcol::tools::bench::nccl_tests
