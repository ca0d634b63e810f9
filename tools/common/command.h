#pragma once

#include <absl/status/status.h>

#include <functional>

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's own name.
class App;
}

namespace funcol::tools {

inline constexpr int kExitGood = 0;
inline constexpr int kExitCheckFailed = 1;
inline constexpr int kExitBadUsage = 2;

inline constexpr char kThreadsHelp[] = "Run the ranks as threads of this process";
inline constexpr char kThreadsUnderLauncher[] = "--threads cannot be used under a launcher";

// A subcommand. `run` is called after parsing if the user chose the subcommand, and gives the exit
// status.
struct Command {
  CLI::App* parser = nullptr;
  std::function<int()> run;
};

// Prints "funcol: <message>" to standard error, and returns `exit_status`.
int complain(const absl::Status& status, int exit_status);

// Whether an error of `init` means that the user asked for what cannot be had, such as a GPU.
bool is_bad_request(const absl::Status& status);

// For an error before anything has run. Any later error is a failed check, whatever its code.
int complain_of_start(const absl::Status& status);

Command add_run_command(CLI::App& app);
Command add_stress_command(CLI::App& app);
Command add_replay_command(CLI::App& app);
Command add_bench_command(CLI::App& app);
Command add_doctor_command(CLI::App& app);
Command add_trace_command(CLI::App& app);

}  // namespace funcol::tools
