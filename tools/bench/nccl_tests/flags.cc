#include "bench/nccl_tests/flags.h"

#include <absl/strings/numbers.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/status.h"
#include "base/variable.h"
#include "launch/launcher.h"

namespace funcol::tools::bench::nccl_tests {
namespace {

using detail::invalid;
using detail::text;

constexpr int kLargestInt = std::numeric_limits<int>::max();
constexpr int kMostAggregated = 10000;

// A flag that is refused, unless it is given as 0, which asks for nothing.
struct Unsupported {
  const char* letter;
  const char* name;
  const char* reason;
};

constexpr Unsupported kUnsupported[] = {
    {"-R", "--local_register", "funcol does not register buffers with NCCL"},
    {"-D", "--device_implementation", "funcol does not use NCCL's device API"},
    {"-V", "--device_cta_count", "funcol does not use NCCL's device API"},
    {"-x", "--cta_policy", "funcol sets no CTA policy; NCCL itself reads NCCL_CTA_POLICY"},
    {"-u", "--unalign", "the benchmark's buffers are always aligned"},
    {"-I", "--per_iter_timing", "only whole batches are timed"},
    {"-K", "--per_iter_skip", "only whole batches are timed"},
    {"-M", "--memory", "the benchmark has no report of GPU memory"},
    {"-J", "--output_file", "use --json, which prints a document with funcol's keys"}};

absl::Status read_variables(Flags& flags) {
  for (const char* name : {"NCCL_TESTS_SPLIT", "NCCL_TESTS_SPLIT_MASK"}) {
    if (detail::variable(name).empty()) continue;
    return invalid(name, " is not supported: all ranks are timed as one group");
  }
  if (const std::string value = detail::variable("NCCL_TESTS_DEVICE"); !value.empty()) {
    int& device = flags.first_device.emplace();
    if (!absl::SimpleAtoi(value, &device) || device < 0) {
      return invalid("NCCL_TESTS_DEVICE=\"", value, "\" is not the number of a GPU");
    }
  }
  if (const std::string value = detail::variable("NCCL_TESTS_MIN_BW"); !value.empty()) {
    double& least = flags.least_bandwidth.emplace();
    if (!absl::SimpleAtod(value, &least) || !std::isfinite(least)) {
      return invalid("NCCL_TESTS_MIN_BW=\"", value, "\" is not a number of GB/s");
    }
  }
  return absl::OkStatus();
}

absl::Status check_combinations(const Flags& flags) {
  if (flags.ranks_per_process() > kMaxLaunchedRanks) {
    return invalid("-t times -g must be at most ", kMaxLaunchedRanks);
  }
  const int64_t batch = int64_t{flags.repeats.iterations} * flags.aggregated;
  if (batch > kLargestInt / std::max(flags.graph_launches, 1)) {
    return invalid("-n times -m times -G must be at most ", kLargestInt);
  }
  if (flags.graph_launches > 0 && flags.blocking != 0) {
    return invalid("-z cannot be used with -G: the host cannot wait inside a CUDA graph");
  }
  if (flags.graph_launches > 0 && flags.null_stream != 0) {
    return invalid("-y cannot be used with -G: CUDA cannot capture the default stream");
  }
  if (flags.json && flags.cycles == 0) return invalid("--json needs an end, which -N 0 lacks");
  if (flags.repeats.corrupt && flags.repeats.checks == 0) return invalid("--inject needs a check");
  return absl::OkStatus();
}

}  // namespace

std::string program_for(std::string_view collective) {
  if (collective.ends_with("_perf")) return std::string(collective);
  return text(collective == "all_to_all" ? "alltoall" : collective, "_perf");
}

void add_flags(CLI::App& parser, Flags& flags) {
  // As with getopt, a repeated flag overrides the earlier one.
  parser.option_defaults()->always_capture_default()->multi_option_policy(
      CLI::MultiOptionPolicy::TakeLast);
  const auto number = [&](const char* names, auto& value, int least, int most, const char* help) {
    parser.add_option(names, value, help)->check(CLI::Range(least, most).description(""));
  };
  Repeats& repeats = flags.repeats;
  number("-t,--nthreads", flags.threads, 1, kMaxLaunchedRanks, "A process has -t times -g ranks");
  number("-g,--ngpus", flags.gpus, 1, kMaxLaunchedRanks, "Each rank has a GPU and a thread");
  add_sweep_flags(parser, flags.sweep);
  number("-n,--iters", repeats.iterations, 1, kLargestInt, "Timed iterations for each size");
  number("-m,--agg_iters", flags.aggregated, 1, kMostAggregated,
         "Collectives that each iteration starts together");
  number("-w,--warmup_iters", repeats.warmups, 0, kLargestInt, "Untimed iterations for each size");
  number("-c,--check", repeats.checks, 0, kLargestInt, "Checked iterations for each size");
  number("-N,--run_cycles", flags.cycles, 0, kLargestInt, "Passes over the sizes; 0 never ends");
  number("-z,--blocking", flags.blocking, 0, 3,
         "1: wait and barrier after each collective; 2: only wait;\n"
         "3: wait and untimed barrier after each iteration");
  number("-G,--cudagraph", flags.graph_launches, 0, kLargestInt,
         "Capture the iterations as a CUDA graph, and launch it this often");
  number("-a,--average", flags.average, 0, 3, "The time of 0: rank 0; 1: mean; 2: min; 3: max");
  number("-C,--report_cputime", flags.cpu_time, 0, 1, "1: show the host's time to launch");
  number("-S,--report_timestamps", flags.timestamps, 0, 1, "1: end each line with the time of day");
  number("-T,--timeout", flags.timeout_seconds, 0, kLargestInt,
         "Seconds that start-up or a call may stall; 0: as FUNCOL_TIMEOUT");
  number("-y,--stream_null", flags.null_stream, 0, 1, "1: call on CUDA's default stream");
  number("-p,--parallel_init", flags.parallel_init, 0, 1, "Ranks always start in parallel");
  for (const Unsupported& flag : kUnsupported) {
    parser.add_option(text(flag.letter, ',', flag.name))
        ->description(flag.reason)
        ->group("Refused, unless 0");
  }
  parser.option_defaults()->group("funcol's own");
  parser.add_option("--backend", flags.backend, "nccl: insist on GPUs; shm or net: host memory");
  parser.add_flag("--native", flags.sweep.native, "On GPUs, reduce with NCCL's arithmetic");
  parser.add_option("--inject", flags.inject, "Damage a result, to show that the check fails")
      ->check(CLI::IsMember({"corrupt"}));
  parser.add_flag("--json", flags.json, "Print one JSON document in place of the table");
}

absl::Status finish_flags(const CLI::App& parser, Flags& flags) {
  for (const Unsupported& flag : kUnsupported) {
    const CLI::results_t& values = parser.get_option(flag.name)->results();
    if (values.empty() || values.back() == "0") continue;
    return invalid(flag.letter, " (", flag.name, ") is not supported: ", flag.reason);
  }
  flags.repeats.corrupt = !flags.inject.empty();
  FUNCOL_RETURN_IF_ERROR(check_combinations(flags));
  return read_variables(flags);
}

void add_hidden_flags(CLI::App& parser) {
  CLI::App program;
  Flags unused;
  add_flags(program, unused);
  for (const CLI::Option* flag : program.get_options()) {
    if (flag->get_snames().empty()) continue;
    const std::string letter = '-' + flag->get_snames().front();
    if (parser.get_option_no_throw(letter) != nullptr) continue;
    parser.add_option(text(letter, ',', flag->get_name()))->group("")->take_last();
  }
}

absl::Status refuse_hidden_flags(const CLI::App& parser, std::string_view collective) {
  for (const CLI::Option* flag : parser.get_options()) {
    if (!flag->get_group().empty() || flag->count() == 0) continue;
    return invalid('-', flag->get_snames().front(), " is a flag of nccl-tests, whose -n means ",
                   "iterations, but in `funcol bench` -n means ranks; give these flags to `funcol ",
                   program_for(collective), '`');
  }
  return absl::OkStatus();
}

}  // namespace funcol::tools::bench::nccl_tests
