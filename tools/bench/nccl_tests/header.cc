#include "bench/nccl_tests/header.h"

#include <absl/strings/str_format.h>
#include <unistd.h>

#include <array>
#include <vector>

#include "base/status.h"
#include "bench/sweep_row.h"
#include "common/output.h"

namespace funcol::tools::bench::nccl_tests {
namespace {

using detail::text;

absl::StatusOr<std::string> settings_line(const Flags& flags) {
  const SweepFlags& sweep = flags.sweep;
  FUNCOL_ASSIGN_OR_RETURN(const int64_t first, parse_size("-b", sweep.min_bytes));
  FUNCOL_ASSIGN_OR_RETURN(const int64_t last, parse_size("-e", sweep.max_bytes));
  FUNCOL_ASSIGN_OR_RETURN(const int64_t step, parse_size("-i", sweep.step_bytes));
  return text("# nThread ", flags.threads, " nGpus ", flags.gpus, " minBytes ", first, " maxBytes ",
              last, " step: ",
              sweep.step_factor > 1 ? text(sweep.step_factor, "(factor)") : text(step, "(bytes)"),
              " warmup iters: ", flags.repeats.warmups, " iters: ", flags.repeats.iterations,
              " agg iters: ", flags.aggregated, " validation: ", flags.repeats.checks,
              " graph: ", flags.graph_launches, '\n');
}

// What a reader of the figures must know of how the flags were applied.
std::string method_lines(const Flags& flags, bool on_host, Collective collective) {
  constexpr std::array kBlocking = {"", "a wait and a timed barrier follow each collective",
                                    "a wait follows each collective",
                                    "a wait and an untimed barrier follow each iteration"};
  constexpr std::array kAverages = {"rank 0's", "", "the fastest rank's", "the slowest rank's"};
  std::string lines;
  const auto note = [&](bool applies, const auto&... words) {
    if (applies) lines += text("# ", words..., '\n');
  };
  note(flags.blocking != 0, "-z ", flags.blocking, ": ", kBlocking.at(flags.blocking));
  note(flags.average != 1, "-a ", flags.average, ": times are ", kAverages.at(flags.average));
  note(flags.aggregated > 1 && (flags.blocking == 0 || flags.blocking == 3), "-m ",
       flags.aggregated, ": ",
       coalesced_form(collective) ? "one coalesced call out of place; in place, " : "",
       "separate calls that all start before any is waited for");
  note(on_host && flags.graph_launches > 0, "-G ", flags.graph_launches,
       ": no CUDA graph is captured on the host; the timed iterations are repeated that often");
  note(on_host && flags.null_stream != 0, "-y 1: has no effect, since the host has no streams");
  note(flags.parallel_init == 0 && flags.ranks_per_process() > 1,
       "-p 0: has no effect, since ranks always start in parallel");
  note(!has(collective, CollectiveTraits::kInPlace),
       "This collective has no in-place form; those columns time the call on two buffers");
  return lines;
}

absl::StatusOr<std::string> device_lines(const ProcessGroup& world, const Platform& platform) {
  constexpr size_t kLineBytes = 256;
  std::array<char, 65> host = {};
  gethostname(host.data(), host.size() - 1);
  std::string own = absl::StrFormat(
      "#  Rank %2d Group  0 Pid %6d on %10s device %s", world.rank(), getpid(), host.data(),
      world.device().is_cpu() ? "cpu (host memory)"
                              : absl::StrFormat("%2d %s", world.device().index(), platform.device));
  own.resize(kLineBytes - 1);
  own.push_back('\0');
  std::string all(kLineBytes * world.size(), '\0');
  const Buffer input = {own.data(), std::ssize(own), DType::kUInt8};
  const Buffer output = {all.data(), std::ssize(all), DType::kUInt8};
  FUNCOL_RETURN_IF_ERROR(world.all_gather(input, output).wait());
  std::string lines = "#\n# Using devices\n";
  for (size_t start = 0; start < all.size(); start += kLineBytes) {
    lines.append(printable(&all[start])).push_back('\n');
  }
  return lines;
}

}  // namespace

absl::StatusOr<std::string> make_header(const Flags& flags, const LocalRanks& ranks,
                                        const ProcessGroup& world, const Platform& platform,
                                        Collective collective) {
  const bool on_host = world.device().is_cpu();
  FUNCOL_ASSIGN_OR_RETURN(const std::string settings, settings_line(flags));
  FUNCOL_ASSIGN_OR_RETURN(const std::string devices, device_lines(world, platform));
  return text("# funcol: ", world.size(), world.size() == 1 ? " rank, " : " ranks, ",
              describe(platform), '\n', on_host ? text("# ", host_notice(ranks), '\n') : "",
              "# Collective test starting: ", flags.program, '\n', settings,
              method_lines(flags, on_host, collective), devices);
}

std::string make_footer(const Flags& flags, int64_t wrong, double bus_bandwidth) {
  const auto verdict_of = [](bool failed) { return failed ? " FAILED" : " OK"; };
  return text("# Out of bounds values : ", wrong, verdict_of(wrong != 0),
              "\n# Avg bus bandwidth    : ", bus_bandwidth,
              flags.least_bandwidth ? verdict_of(is_too_slow(flags, bus_bandwidth)) : "",
              "\n#\n# Collective test concluded: ", flags.program, "\n#\n");
}

std::string host_notice(const LocalRanks& ranks) {
  return text("NO GPU IS USED: these figures are for host memory (", printable(ranks.why_host),
              ')');
}

bool is_too_slow(const Flags& flags, double bus_bandwidth) {
  return flags.least_bandwidth && bus_bandwidth < 0.9 * *flags.least_bandwidth;
}

}  // namespace funcol::tools::bench::nccl_tests
