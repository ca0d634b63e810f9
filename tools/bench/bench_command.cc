#include <CLI/CLI.hpp>
#include <algorithm>
#include <atomic>
#include <iostream>
#include <memory>
#include <set>

#include "base/status.h"
#include "bench/modes.h"
#include "bench/nccl_tests/flags.h"
#include "bench/sweep_flags.h"
#include "common/command.h"
#include "funcol/process_group/init.h"
#include "funcol/process_group/thread_ranks.h"
#include "launch/launcher.h"
#include "runtime/device_queue.h"

namespace funcol::tools {
namespace bench {
namespace {

using detail::invalid;

// Not the default stream, which synchronizes with other streams implicitly.
constexpr int kCallersStream = 1;
// The default of init().
constexpr absl::Duration kThreadsTimeout = absl::Minutes(10);

constexpr int kPlanningRanks = 4096;
constexpr char kKernelBytes[] = "256M";

// A mode that runs a job on one size, -b.
struct SizedMode {
  const char* flag;
  const char* help;
  // The defaults of -n, -b and --iters.
  int ranks;
  const char* bytes;
  int iterations;
  // How many buffers of -b bytes it is sure to need: for each rank, and besides.
  int buffers_per_rank;
  int shared_buffers;
  // Whether it takes --backend and --threads.
  bool any_backend;
  absl::Status (*check)(int64_t bytes, int ranks);
  absl::StatusOr<Report> (*run)(const Harness& harness, int64_t bytes);
};

constexpr SizedMode kSizedModes[] = {
    {"--layouts", "Time two DTensor moves of -b bytes beside their bare collectives", 8, "64M", 20,
     2, 0, true, check_layout_size, run_layouts},
    {"--meshes", "Time moves of -b bytes between two meshes beside bare sends", 4, "256M", 20, 0, 4,
     true, check_meshes_size, run_meshes},
    {"--lists", "Time lists of 300 tensors of -b bytes beside coalesced calls", 2, "4K", 20,
     2 * kListLength, 0, true, check_lists_size, run_lists},
    {"--checkpoints", "Time saves and loads of -b bytes beside plain writes and reads", 2, "256M",
     5, 0, 3, false, check_checkpoint_size, run_checkpoints}};

constexpr char kFooter[] = R"(Examples:
  funcol bench -b 64 -e 64M -f 4
  funcol bench all_gather -n 4 -b 1M -e 1M -d bfloat16 --json
  funcol bench --backend nccl -n 8 -b 8 -e 1G -f 8
  funcol bench --layouts
  funcol bench --kernels
  funcol bench --checkpoints -b 2560M --folder /scratch
  funcol run -n 8 -- funcol bench reduce_scatter -b 1K -e 1K -o all

Here -n is the number of ranks, as in the other commands, and --iters the number of iterations. For
a command line of nccl-tests, use `funcol all_reduce_perf` and the like. Under a launcher, bench
joins that launcher's job.

Exit status: 0 good, 1 a wrong value or a failed call, 2 bad usage.)";

struct Arguments {
  int ranks = 2;
  SweepFlags sweep;
  Repeats repeats;
  std::string backend;
  std::string inject;
  std::string folder = ".";
  bool kernels = false;
  const SizedMode* mode = nullptr;
  bool planning = false;
  bool json = false;
  bool threads = false;
};

int exit_status_of_run(const absl::Status& status) {
  return status.ok() ? kExitGood : complain(status, kExitCheckFailed);
}

absl::Status check_repeats(const Arguments& arguments) {
  const Repeats& repeats = arguments.repeats;
  if (repeats.iterations < 1) return invalid("--iters must be at least 1");
  if (repeats.warmups < 0) return invalid("-w must not be negative");
  if (repeats.checks < 0) return invalid("-c must not be negative");
  if (!arguments.inject.empty() && repeats.checks == 0) return invalid("--inject needs a check");
  return absl::OkStatus();
}

// Checks the flags that choose the sizes, and gives the bytes in a rank's largest buffer.
absl::StatusOr<int64_t> largest_size(const Arguments& arguments) {
  if (arguments.mode != nullptr || arguments.kernels) {
    FUNCOL_ASSIGN_OR_RETURN(const int64_t bytes, parse_size("-b", arguments.sweep.min_bytes));
    if (arguments.mode != nullptr) {
      FUNCOL_RETURN_IF_ERROR(arguments.mode->check(bytes, arguments.ranks));
      return bytes;
    }
    if (bytes >= kLeastKernelBytes) return bytes;
    return invalid("with --kernels, -b must be at least ", kLeastKernelBytes, ", not ", bytes);
  }
  FUNCOL_ASSIGN_OR_RETURN(const auto points, sweep_points(arguments.sweep, arguments.ranks));
  return std::ranges::max(points, {}, &SweepPoint::bytes).bytes();
}

// Finds bad usage once, before there are several ranks to report it.
absl::Status check_before_start(const Arguments& arguments) {
  if (arguments.planning) return check_planning_ranks(arguments.ranks);
  if (arguments.ranks < 1 || arguments.ranks > kMaxLaunchedRanks) {
    return invalid("-n must be from 1 to ", kMaxLaunchedRanks, ", not ", arguments.ranks);
  }
  FUNCOL_ASSIGN_OR_RETURN(const int64_t bytes, largest_size(arguments));
  int buffers = arguments.ranks;
  // --kernels holds the input, the reference and the result, which it reads through a host tensor.
  if (arguments.kernels) buffers = 4;
  if (const SizedMode* mode = arguments.mode) {
    buffers = arguments.ranks * mode->buffers_per_rank + mode->shared_buffers;
  }
  FUNCOL_RETURN_IF_ERROR(check_memory(buffers, bytes));
  const std::string& backend = arguments.backend;
  // A world made as a probe would keep a context on a GPU that may allow only one process.
  if (arguments.kernels || chosen_backend(backend) == "nccl") {
    return detail::count_devices().status();
  }
  return init({.rank = 0, .size = 1, .store = make_memory_store(), .backend = backend}).status();
}

absl::StatusOr<LaunchResult> launch_copies(const Arguments& arguments, const CLI::App& parser) {
  FUNCOL_ASSIGN_OR_RETURN(const std::string program, own_executable());
  LaunchOptions options{.ranks = arguments.ranks, .command = {program, parser.get_name()}};
  for (const CLI::Option* option : parser.get_options()) {
    for (const std::string& value : option->results()) {
      if (value.empty()) continue;
      options.command.push_back(detail::text("--", option->get_lnames().front(), '=', value));
    }
  }
  return launch(options);
}

// `world` is null for --kernels and --planning, which start no job.
absl::StatusOr<Report> measure(const Arguments& arguments, const ProcessGroup* world) {
  if (arguments.planning) return run_planning(arguments.ranks);
  FUNCOL_ASSIGN_OR_RETURN(
      const DeviceStream device_stream,
      get_device_stream(world != nullptr ? world->device() : Device::cuda(0), kCallersStream));
  const Harness harness = {.world = world,
                           .device_stream = device_stream,
                           .repeats = arguments.repeats,
                           .threads = arguments.threads,
                           .folder = arguments.folder};
  if (world == nullptr || arguments.mode != nullptr) {
    FUNCOL_ASSIGN_OR_RETURN(const int64_t bytes, largest_size(arguments));
    return arguments.mode != nullptr ? arguments.mode->run(harness, bytes)
                                     : run_kernels(harness, bytes);
  }
  FUNCOL_ASSIGN_OR_RETURN(const auto points, sweep_points(arguments.sweep, arguments.ranks));
  return run_sweep(harness, points, world->rank() == 0 && !arguments.json ? &std::cout : nullptr);
}

absl::Status measure_and_print(const Arguments& arguments, const ProcessGroup* world) {
  FUNCOL_ASSIGN_OR_RETURN(const Report report, measure(arguments, world));
  return print_report(report, arguments.json, world);
}

int run_as_threads(const Arguments& arguments) {
  std::atomic<bool> started = false;  // Read after the threads have been joined.
  const auto body = [&](const ProcessGroup& world) {
    started = true;
    return measure_and_print(arguments, &world);
  };
  const absl::Status status = run_ranks_as_threads(
      arguments.ranks, body, {.timeout = kThreadsTimeout, .backend = arguments.backend});
  return started ? exit_status_of_run(status) : complain_of_start(status);
}

int join_job(Arguments arguments, bool ranks_given) {
  if (arguments.threads) return complain_of_start(invalid(kThreadsUnderLauncher));
  const absl::StatusOr<ProcessGroup> world = init({.backend = arguments.backend});
  if (!world.ok()) return complain_of_start(world.status());
  if (ranks_given && arguments.ranks != world->size()) {
    return complain_of_start(invalid("-n is ", arguments.ranks, ", but the launcher started ",
                                     world->size(),
                                     " ranks; for iterations, use --iters or `funcol ",
                                     nccl_tests::program_for(arguments.sweep.collective), '`'));
  }
  arguments.ranks = world->size();
  const absl::StatusOr<int64_t> size = largest_size(arguments);
  if (!size.ok()) return complain_of_start(size.status());
  const absl::Status status = measure_and_print(arguments, &*world);
  // Rank 0 alone reports wrong values.
  if (absl::IsDataLoss(status) && world->rank() != 0) return kExitCheckFailed;
  return exit_status_of_run(status);
}

int run(Arguments arguments, const CLI::App& parser) {
  if (const absl::Status status =
          nccl_tests::refuse_hidden_flags(parser, arguments.sweep.collective);
      !status.ok()) {
    return complain_of_start(status);
  }
  arguments.repeats.corrupt = !arguments.inject.empty();
  for (const SizedMode& mode : kSizedModes) {
    if (parser.count(mode.flag) > 0) arguments.mode = &mode;
  }
  if (parser.count("--ranks") == 0) {
    if (arguments.mode != nullptr) arguments.ranks = arguments.mode->ranks;
    if (arguments.planning) arguments.ranks = kPlanningRanks;
  }
  if (parser.count("--minbytes") == 0) {
    if (arguments.mode != nullptr) arguments.sweep.min_bytes = arguments.mode->bytes;
    if (arguments.kernels) arguments.sweep.min_bytes = kKernelBytes;
  }
  if (parser.count("--iters") == 0 && arguments.mode != nullptr) {
    arguments.repeats.iterations = arguments.mode->iterations;
  }
  if (const absl::Status status = check_repeats(arguments); !status.ok()) {
    return complain_of_start(status);
  }
  const bool needs_job = !arguments.planning && !arguments.kernels;
  if (needs_job && started_by_launcher()) return join_job(arguments, parser.count("--ranks") > 0);
  if (const absl::Status status = check_before_start(arguments); !status.ok()) {
    return complain_of_start(status);
  }
  if (!needs_job) return exit_status_of_run(measure_and_print(arguments, nullptr));
  return arguments.threads ? run_as_threads(arguments)
                           : exit_status_for(launch_copies(arguments, parser));
}

// Makes a mode's flag exclude each earlier option that the mode does not take.
void restrict_mode(CLI::App& parser, CLI::Option* mode, const std::set<std::string>& takes) {
  for (CLI::Option* other : parser.get_options()) {
    if (other == mode || other == parser.get_help_ptr()) continue;
    if (!takes.contains(other->get_name())) mode->excludes(other);
  }
}

void add_options(CLI::App& parser, Arguments& arguments) {
  SweepFlags& sweep = arguments.sweep;
  Repeats& repeats = arguments.repeats;
  parser.option_defaults()->always_capture_default();
  parser.add_option("COLLECTIVE,--collective", sweep.collective, collective_names());
  parser.add_option("-n,--ranks", arguments.ranks, "Number of ranks (not iterations)");
  add_sweep_flags(parser, sweep);
  parser.add_option("--iters", repeats.iterations, "Timed calls for each size");
  parser.add_option("-w,--warmup_iters", repeats.warmups, "Untimed calls before the timed calls");
  parser.add_option("-c,--check", repeats.checks, "Checked calls after the timed calls");
  parser.add_option("--backend", arguments.backend, "The backend (default: as init chooses)");
  parser.add_flag("--native", sweep.native, "On GPUs, reduce with NCCL's arithmetic");
  parser.add_flag("--threads", arguments.threads, kThreadsHelp);
  parser.add_option("--inject", arguments.inject, "Damage a result, to show that the check fails")
      ->check(CLI::IsMember({"corrupt"}));
  parser.add_flag("--json", arguments.json, "Print one JSON document in place of the table");
  for (const SizedMode& mode : kSizedModes) {
    const std::string help =
        detail::text(mode.help, " (default: -n ", mode.ranks, " -b ", mode.bytes, ")");
    std::set<std::string> takes = {"--ranks", "--minbytes", "--iters", "--warmup_iters",
                                   "--check", "--inject",   "--json"};
    if (mode.any_backend) takes.insert({"--backend", "--threads"});
    restrict_mode(parser, parser.add_flag(mode.flag, help), takes);
  }
  restrict_mode(
      parser,
      parser.add_flag(
          "--kernels", arguments.kernels,
          detail::text("Time the GPU's kernels beside a device copy, with no job (default: -b ",
                       kKernelBytes, ")")),
      {"--minbytes", "--iters", "--warmup_iters", "--check", "--inject", "--json"});
  restrict_mode(
      parser,
      parser.add_flag("--planning", arguments.planning,
                      detail::text("Time one rank's plans and dry run, with no job (default: -n ",
                                   kPlanningRanks, ")")),
      {"--ranks", "--json"});
  parser.add_option("--folder", arguments.folder, "Where --checkpoints keeps its files meanwhile")
      ->check(CLI::ExistingDirectory)
      ->needs("--checkpoints");
  nccl_tests::add_hidden_flags(parser);
}

}  // namespace
}  // namespace bench

Command add_bench_command(CLI::App& app) {
  const auto arguments = std::make_shared<bench::Arguments>();
  CLI::App* parser = app.add_subcommand("bench", "Time a collective and check its results");
  parser->footer(bench::kFooter);
  bench::add_options(*parser, *arguments);
  return {parser, [arguments, parser] { return bench::run(*arguments, *parser); }};
}

}  // namespace funcol::tools
