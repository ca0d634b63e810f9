#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <atomic>
#include <iostream>
#include <memory>

#include "base/cgroup.h"
#include "base/status.h"
#include "bench/kernels.h"
#include "bench/layouts.h"
#include "bench/plan.h"
#include "bench/planning.h"
#include "bench/report.h"
#include "common/command.h"
#include "common/gpu.h"
#include "funcol/process_group/init.h"
#include "funcol/process_group/thread_ranks.h"
#include "launch/launcher.h"

namespace funcol::tools {
namespace bench {
namespace {

using detail::invalid;

// Not the default stream, which waits for others of its own accord.
constexpr int kCallersStream = 1;
// As init() has by default.
constexpr absl::Duration kThreadsTimeout = absl::Minutes(10);

constexpr int kPlanningRanks = 4096;
constexpr int kLayoutRanks = 8;
constexpr char kLayoutBytes[] = "64M";
constexpr char kKernelBytes[] = "256M";

constexpr char kFooter[] = R"(Examples:
  funcol bench -b 64 -e 64M -f 4
  funcol bench all_gather -n 4 -b 1M -e 1M -d bfloat16 --json
  funcol bench --backend nccl -n 8 -b 8 -e 1G -f 8
  funcol bench --layouts
  funcol run -n 8 -- funcol bench reduce_scatter -b 1K -e 1K -o all

The flags and columns are those of nccl-tests, except that -n is the number of ranks, as in the
other commands; its iterations are --iters. Under a launcher, bench joins that launcher's job.

Exit status: 0 good, 1 a wrong value or a failed call, 2 bad usage.)";

struct Arguments {
  int ranks = 2;
  Sweep sweep;
  Repeats repeats;
  std::string backend;
  std::string inject;
  bool native = false;
  bool kernels = false;
  bool layouts = false;
  bool planning = false;
  bool json = false;
  bool threads = false;
};

int complain_of(const absl::Status& status) {
  return complain(status, absl::IsInvalidArgument(status) ? kExitBadUsage : kExitCheckFailed);
}

int complain_of_start(const absl::Status& status) {
  return complain(status, is_bad_request(status) ? kExitBadUsage : kExitCheckFailed);
}

absl::Status check_repeats(const Arguments& arguments) {
  const Repeats& repeats = arguments.repeats;
  if (repeats.iterations < 1) return invalid("--iters must be at least 1");
  if (repeats.warmups < 0) return invalid("-w must not be negative");
  if (repeats.checks < 0) return invalid("-c must not be negative");
  if (!arguments.inject.empty() && repeats.checks == 0) return invalid("--inject needs a check");
  return absl::OkStatus();
}

// Ranks that are sure to exhaust the host should not leave the kernel to choose what to kill.
absl::Status check_memory(int buffers, int64_t bytes) {
  const int64_t host = static_cast<int64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  const int64_t memory = std::min<int64_t>(host, detail::cgroup_memory_limit().value_or(host));
  if (bytes <= memory / buffers) return absl::OkStatus();
  return invalid(buffers, " buffers of ", bytes, " bytes do not fit in this ",
                 memory < host ? "cgroup's " : "host's ", memory, " bytes of memory");
}

absl::StatusOr<int64_t> single_size(const Arguments& arguments) {
  absl::StatusOr<int64_t> bytes = parse_size(arguments.sweep.min_bytes);
  if (!bytes.ok()) return detail::with_context(bytes.status(), "-b");
  return bytes;
}

absl::Status check_sizes(const Arguments& arguments) {
  if (arguments.layouts) {
    FUNCOL_ASSIGN_OR_RETURN(const int64_t bytes, single_size(arguments));
    FUNCOL_RETURN_IF_ERROR(check_layout_size(bytes, arguments.ranks));
    return check_memory(2 * arguments.ranks, bytes);
  }
  FUNCOL_ASSIGN_OR_RETURN(const auto trials, plan_trials(arguments.sweep, arguments.ranks));
  for (const Trial& trial : trials)
    FUNCOL_RETURN_IF_ERROR(check_memory(trial.ranks, trial.bytes()));
  return absl::OkStatus();
}

// Finds bad usage once, before there are several ranks to report it.
absl::Status check_before_launch(const Arguments& arguments) {
  if (arguments.ranks < 1 || arguments.ranks > kMaxLaunchedRanks) {
    return invalid("-n must be from 1 to ", kMaxLaunchedRanks, ", not ", arguments.ranks);
  }
  FUNCOL_RETURN_IF_ERROR(check_sizes(arguments));
  return check_backend(arguments.backend);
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

absl::Status print(const std::string& words) {
  std::cout << words << std::flush;
  return std::cout ? absl::OkStatus() : absl::UnavailableError("cannot write the results");
}

// Prints `words` on rank 0.
absl::Status conclude(const ProcessGroup& world, const std::string& words) {
  if (world.rank() == 0) FUNCOL_RETURN_IF_ERROR(print(words));
  // A launcher may end the job as soon as any rank exits with a failure.
  return world.barrier().wait();
}

// These two give the number of wrong values.
absl::StatusOr<int64_t> run_layouts(const Arguments& arguments, const ProcessGroup& world) {
  FUNCOL_ASSIGN_OR_RETURN(const int64_t bytes, single_size(arguments));
  FUNCOL_ASSIGN_OR_RETURN(const Site site, site_on(world.device(), kCallersStream));
  FUNCOL_ASSIGN_OR_RETURN(
      const LayoutReport report,
      measure_layouts(world, site, bytes, arguments.repeats, arguments.threads));
  FUNCOL_RETURN_IF_ERROR(
      conclude(world, arguments.json ? layouts_json(report) : layouts_table(report)));
  return report.total_wrong();
}

absl::StatusOr<int64_t> run_trials(const Arguments& arguments, const ProcessGroup& world) {
  FUNCOL_ASSIGN_OR_RETURN(const auto trials, plan_trials(arguments.sweep, world.size()));
  Report report{.collective = trials.front().collective,
                .ranks = world.size(),
                .on_gpu = !world.device().is_cpu(),
                .repeats = arguments.repeats};
  FUNCOL_ASSIGN_OR_RETURN(report.platform, platform_of(world));
  FUNCOL_ASSIGN_OR_RETURN(const Site site, site_on(world.device(), kCallersStream));
  std::unique_ptr<DirectNccl> nccl;
  if (report.on_gpu) {
    FUNCOL_ASSIGN_OR_RETURN(nccl, DirectNccl::connect(world, site));
  }
  const bool prints_table = world.rank() == 0 && !arguments.json;
  if (prints_table) std::cout << table_header(report) << std::flush;
  for (Trial trial : trials) {
    trial.native = arguments.native;
    FUNCOL_ASSIGN_OR_RETURN(const Row row,
                            measure({trial, world, site}, report.repeats, nccl.get()));
    report.rows.push_back(row);
    if (prints_table) std::cout << table_line(row) << std::flush;
  }
  FUNCOL_RETURN_IF_ERROR(
      conclude(world, arguments.json ? to_json_text(report) : table_footer(report)));
  return report.total_wrong();
}

absl::StatusOr<int64_t> run_on_rank(const Arguments& arguments, const ProcessGroup& world) {
  return arguments.layouts ? run_layouts(arguments, world) : run_trials(arguments, world);
}

absl::Status verdict_on(int64_t wrong) {
  if (wrong == 0) return absl::OkStatus();
  return absl::DataLossError(detail::text("wrong values: ", wrong));
}

int run_as_threads(const Arguments& arguments) {
  std::atomic<bool> started = false;
  const auto body = [&](const ProcessGroup& world) -> absl::Status {
    started = true;
    FUNCOL_ASSIGN_OR_RETURN(const int64_t wrong, run_on_rank(arguments, world));
    return verdict_on(wrong);
  };
  const absl::Status status = run_ranks_as_threads(
      arguments.ranks, body, {.timeout = kThreadsTimeout, .backend = arguments.backend});
  if (status.ok()) return kExitGood;
  return started ? complain_of(status) : complain_of_start(status);
}

int join_job(const Arguments& arguments, bool ranks_given) {
  const absl::StatusOr<ProcessGroup> world = init({.backend = arguments.backend});
  if (!world.ok()) return complain_of_start(world.status());
  if (ranks_given && arguments.ranks != world->size()) {
    return complain_of(
        invalid("-n is ", arguments.ranks, ", but the launcher started ", world->size(), " ranks"));
  }
  const absl::StatusOr<int64_t> wrong = run_on_rank(arguments, *world);
  if (!wrong.ok()) return complain_of(wrong.status());
  if (*wrong == 0) return kExitGood;
  if (world->rank() != 0) return kExitCheckFailed;
  return complain_of(verdict_on(*wrong));
}

absl::Status run_planning(int ranks, bool json) {
  FUNCOL_ASSIGN_OR_RETURN(const std::string report, measure_planning(ranks, json));
  return print(report);
}

absl::Status run_kernels(const Arguments& arguments) {
  FUNCOL_ASSIGN_OR_RETURN(const int64_t bytes, single_size(arguments));
  if (bytes < kLeastKernelBytes) {
    return invalid("with --kernels, -b must be at least ", kLeastKernelBytes, ", not ", bytes);
  }
  // The input, the reference and the result, which is read through a tensor on the host.
  FUNCOL_RETURN_IF_ERROR(check_memory(4, bytes));
  FUNCOL_RETURN_IF_ERROR(gpu::check_available());
  FUNCOL_ASSIGN_OR_RETURN(const KernelReport report, measure_kernels(bytes, arguments.repeats));
  FUNCOL_RETURN_IF_ERROR(print(arguments.json ? kernels_json(report) : kernels_table(report)));
  return verdict_on(report.total_wrong());
}

int run(Arguments arguments, const CLI::App& parser) {
  arguments.repeats.corrupt = !arguments.inject.empty();
  if (parser.count("--ranks") == 0) {
    if (arguments.layouts) arguments.ranks = kLayoutRanks;
    if (arguments.planning) arguments.ranks = kPlanningRanks;
  }
  if (parser.count("--minbytes") == 0) {
    if (arguments.layouts) arguments.sweep.min_bytes = kLayoutBytes;
    if (arguments.kernels) arguments.sweep.min_bytes = kKernelBytes;
  }
  if (const absl::Status status = check_repeats(arguments); !status.ok())
    return complain_of(status);
  if (arguments.planning || arguments.kernels) {
    const absl::Status status =
        arguments.kernels ? run_kernels(arguments) : run_planning(arguments.ranks, arguments.json);
    return status.ok() ? kExitGood : complain_of_start(status);
  }
  if (started_by_launcher()) {
    if (arguments.threads) return complain_of(invalid(kThreadsUnderLauncher));
    return join_job(arguments, parser.count("--ranks") > 0);
  }
  if (const absl::Status status = check_before_launch(arguments); !status.ok()) {
    return complain_of_start(status);
  }
  return arguments.threads ? run_as_threads(arguments)
                           : exit_status_for(launch_copies(arguments, parser));
}

template <class Value>
void add_with_default(CLI::App& parser, const char* names, Value& value, const std::string& help) {
  parser.add_option(names, value, help)->capture_default_str();
}

void add_options(CLI::App& parser, Arguments& arguments) {
  Sweep& sweep = arguments.sweep;
  Repeats& repeats = arguments.repeats;
  add_with_default(parser, "COLLECTIVE,--collective", sweep.collective, collective_names());
  add_with_default(parser, "-n,--ranks", arguments.ranks, "Number of ranks (not iterations)");
  add_with_default(parser, "-b,--minbytes", sweep.min_bytes, "Smallest size; K, M, G are binary");
  add_with_default(parser, "-e,--maxbytes", sweep.max_bytes, "Largest size");
  add_with_default(parser, "-i,--stepbytes", sweep.step_bytes, "Added from one size to the next");
  add_with_default(parser, "-f,--stepfactor", sweep.step_factor,
                   "Multiplies sizes, in place of -i");
  add_with_default(parser, "-d,--datatype", sweep.dtype, "A dtype, such as half or int32, or all");
  add_with_default(parser, "-o,--op", sweep.op, "sum, avg, prod, min, max, band, bor, bxor or all");
  add_with_default(parser, "-r,--root", sweep.root, "The root of a rooted collective, or all");
  add_with_default(parser, "--iters", repeats.iterations, "Timed calls for each size");
  add_with_default(parser, "-w,--warmup_iters", repeats.warmups, "Untimed calls before those");
  add_with_default(parser, "-c,--check", repeats.checks, "Checked calls after them");
  parser.add_option("--backend", arguments.backend, "The backend (default: as init chooses)");
  parser.add_flag("--native", arguments.native, "On GPUs, reduce with NCCL's arithmetic");
  parser.add_flag("--threads", arguments.threads, kThreadsHelp);
  parser.add_option("--inject", arguments.inject, "Damage a result, to show that the check fails")
      ->check(CLI::IsMember({"corrupt"}));
  parser.add_flag("--json", arguments.json, "Print one JSON document in place of the table");
  CLI::Option* layouts = parser.add_flag(
      "--layouts", arguments.layouts,
      detail::text("Time two DTensor moves of -b bytes beside their bare collectives (default: -n ",
                   kLayoutRanks, " -b ", kLayoutBytes, ")"));
  for (const char* other : {"--collective", "-e", "-i", "-f", "-d", "-o", "-r", "--native"}) {
    layouts->excludes(parser.get_option(other));
  }
  CLI::Option* kernels = parser.add_flag(
      "--kernels", arguments.kernels,
      detail::text("Time the GPU's kernels beside a device copy, with no job (default: -b ",
                   kKernelBytes, ")"));
  for (const char* other : {"--collective", "-n", "-e", "-i", "-f", "-d", "-o", "-r", "--backend",
                            "--native", "--threads", "--layouts"}) {
    kernels->excludes(parser.get_option(other));
  }
  CLI::Option* planning =
      parser.add_flag("--planning", arguments.planning,
                      detail::text("Time one rank's plans and dry run, with no job (default: -n ",
                                   kPlanningRanks, ")"));
  for (CLI::Option* other : parser.get_options()) {
    const std::string name = other->get_name();
    if (other != planning && name != "--ranks" && name != "--json" && name != "--help") {
      planning->excludes(other);
    }
  }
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
