#include <CLI/CLI.hpp>
#include <memory>
#include <string>

#include "base/status.h"
#include "cli/command.h"
#include "launch/launcher.h"

namespace funcol::tools {
namespace {

constexpr char kFooter[] = R"(Examples:
  funcol run -n 4 -- ./train --steps 10
  funcol run -n 2 --label -- sh -c 'echo "I am $RANK of $WORLD_SIZE"'
  funcol run -n 8 --grace 1m -- ./saves-a-checkpoint-on-sigterm

Each rank gets RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR and MASTER_PORT.
Standard input goes to rank 0. When a rank fails, the rest are ended.

Exit status: 0 good, 1 a rank failed, 2 bad usage or a program that cannot be run,
128+N stopped by signal N.)";

struct RunArguments {
  LaunchOptions options;
  bool label = false;
  bool inherit_output = false;
  std::string grace = absl::FormatDuration(options.stop_grace);
};

int run(const RunArguments& arguments, const std::vector<std::string>& command) {
  LaunchOptions options = arguments.options;
  options.command = command;
  if (arguments.label) options.output = RankOutput::kLabelledLines;
  if (arguments.inherit_output) options.output = RankOutput::kInherit;
  if (!absl::ParseDuration(arguments.grace, &options.stop_grace) ||
      options.stop_grace < absl::ZeroDuration()) {
    return complain(
        detail::invalid("--grace takes a time such as 30s or 2m, not \"", arguments.grace, '"'),
        kExitBadUsage);
  }
  return exit_status_for(launch(options));
}

// Keeps the count that add_verbatim_command expects out of the help.
class RunHelp final : public CLI::Formatter {
 public:
  std::string make_option_usage(const CLI::Option* /*option*/) const override {
    return "-- PROGRAM [ARGS...]";
  }
  std::string make_option_opts(const CLI::Option* option) const override {
    return option->get_positional() ? "" : Formatter::make_option_opts(option);
  }
};

// An ordinary list option would split an argument such as "[a,b]". One that is still short of its
// expected count takes each as it is.
CLI::Option* add_verbatim_command(CLI::App& parser) {
  constexpr int kMoreThanAnyCommand = 1 << 24;
  parser.positionals_at_end();
  parser.formatter(std::make_shared<RunHelp>());
  return parser.add_option("PROGRAM")
      ->description("The program and its arguments")
      ->required()
      ->expected(-kMoreThanAnyCommand)
      ->allow_extra_args(false)
      ->take_all();
}

}  // namespace

Command add_run_command(CLI::App& app) {
  const auto arguments = std::make_shared<RunArguments>();
  CLI::App* parser = app.add_subcommand("run", "Start a program as the ranks of one job");
  parser->footer(kFooter);
  parser->add_option("-n,--ranks", arguments->options.ranks, "Number of ranks")->required();
  parser->add_option("--port", arguments->options.port,
                     "The store's port on 127.0.0.1 (default: a free one)");
  CLI::Option* label =
      parser->add_flag("--label", arguments->label, "Put [RANK] before each line of output");
  parser
      ->add_flag("--inherit-output", arguments->inherit_output,
                 "Let ranks write directly to the terminal; their lines may mix")
      ->excludes(label);
  parser
      ->add_option("--grace", arguments->grace,
                   "How long ranks have to end after SIGTERM or SIGINT is passed on")
      ->capture_default_str();
  const CLI::Option* command = add_verbatim_command(*parser);
  return {parser, [arguments, command] { return run(*arguments, command->results()); }};
}

}  // namespace funcol::tools
