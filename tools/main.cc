#include <CLI/CLI.hpp>
#include <exception>
#include <filesystem>
#include <iostream>

#include "bench/nccl_tests/command.h"
#include "common/command.h"

namespace funcol::tools {
namespace {

int run(int argc, char** argv) {
  namespace nccl_tests = bench::nccl_tests;
  // Links to this program have the names of nccl-tests' programs.
  const std::string name = argc > 0 ? std::filesystem::path(argv[0]).filename().string() : "";
  if (nccl_tests::is_program(name)) return nccl_tests::run_program(name, argc, argv);
  if (argc > 1 && std::string_view(argv[1]).ends_with("_perf")) {
    return nccl_tests::run_program(argv[1], argc - 1, argv + 1);
  }

  CLI::App app("Runs, tests, times and diagnoses programs that use funcol's collectives.",
               "funcol");
  app.set_version_flag("--version", "funcol " FUNCOL_VERSION);
  app.require_subcommand(0, 1);
  app.footer(R"(Examples:
  funcol run -n 4 -- ./train --steps 10
  funcol stress -n 8 --mesh dp=2,tp=4 --duration 30s
  funcol replay failure.jsonl
  funcol bench -n 2 -b 64 -e 64M -f 4
  funcol all_reduce_perf -b 8 -e 128M -f 2 -g 4
  funcol doctor --backend nccl
  funcol trace traces --perfetto timeline.json

These subcommands take the command lines of nccl-tests, and each has its own --help:
  all_reduce_perf  all_gather_perf  reduce_scatter_perf  alltoall_perf  sendrecv_perf
  broadcast_perf   reduce_perf      gather_perf          scatter_perf

Exit status: 0 good, 1 a check failed, 2 bad usage.)");
  const Command commands[] = {add_run_command(app),    add_stress_command(app),
                              add_replay_command(app), add_bench_command(app),
                              add_doctor_command(app), add_trace_command(app)};

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kExitGood : kExitBadUsage;
  }
  for (const Command& command : commands) {
    if (command.parser->parsed()) return command.run();
  }
  std::cerr << app.help();
  return kExitBadUsage;
}

}  // namespace
}  // namespace funcol::tools

int main(int argc, char** argv) {
  try {
    return funcol::tools::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "funcol: " << error.what() << '\n';
    return funcol::tools::kExitCheckFailed;
  }
}
