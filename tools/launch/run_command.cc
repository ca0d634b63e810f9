#include <absl/strings/numbers.h>
#include <net/if.h>

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>

#include "base/status.h"
#include "common/command.h"
#include "launch/launcher.h"

namespace funcol::tools {
namespace {

constexpr char kFooter[] = R"(Examples:
  funcol run -n 4 -- ./train --steps 10
  funcol run -n 2 --label -- sh -c 'echo "I am $RANK of $WORLD_SIZE"'
  funcol run -n 4 --bind cores -- ./multiplies-on-the-host
  funcol run -n 8 --grace 1m -- ./saves-a-checkpoint-on-sigterm
  funcol run -n 8 --max-restarts 3 -- ./calls-rejoin-and-loads-a-checkpoint
  funcol run -n 8 --nnodes 2 --node-rank 0 --master first-host:29500 -- ./train

Each rank gets RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR and MASTER_PORT.
Unless OMP_NUM_THREADS is set, it becomes each rank's share of the cores.
Standard input goes to rank 0. When a rank fails and is not restarted, the rest are ended, on
every node. Ranks that the launcher stops first save their flight records, for funcol trace.
A --master other than loopback needs FUNCOL_JOB_SECRET, the same on every node.

Exit status: 0 good, 1 a rank failed, 2 bad usage or a program that cannot be run,
128+N stopped by signal N.)";

struct RunArguments {
  LaunchOptions options;
  bool label = false;
  bool inherit_output = false;
  std::string grace = absl::FormatDuration(options.stop_grace);
  std::optional<int> node;
  std::optional<std::string> master;
  std::string join_timeout = absl::FormatDuration(options.join_timeout);
  std::optional<std::string> interface;
  std::string family;
  std::string binding = "none";
};

absl::Status read_master(const std::string& master, LaunchOptions& options) {
  constexpr int kLastPort = 65535;
  const size_t colon = master.rfind(':');
  std::string host = master.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (colon == std::string::npos || host.empty() ||
      host.find_first_of(bracketed ? "[]" : "[]:") != std::string::npos ||
      !absl::SimpleAtoi(master.substr(colon + 1), &options.port) || options.port < 1 ||
      options.port > kLastPort) {
    return detail::invalid("--master takes HOST:PORT with a port from 1 to 65535, such as ",
                           "first-host:29500, 10.0.0.1:29500 or [fd00::1]:29500, not ",
                           detail::quote_name(master));
  }
  options.host = host;
  return absl::OkStatus();
}

absl::Status read_nodes(RunArguments& arguments) {
  LaunchOptions& options = arguments.options;
  if (arguments.master) FUNCOL_RETURN_IF_ERROR(read_master(*arguments.master, options));
  options.node = arguments.node.value_or(0);
  if (options.nodes <= 1) return absl::OkStatus();
  if (!arguments.master || !arguments.node) {
    return detail::invalid("--nnodes ", options.nodes,
                           " needs --node-rank, and --master with node 0's HOST:PORT");
  }
  if (absl::ParseDuration(arguments.join_timeout, &options.join_timeout) &&
      options.join_timeout > absl::ZeroDuration()) {
    return absl::OkStatus();
  }
  return detail::invalid(
      "--join-timeout, or else FUNCOL_TIMEOUT, takes a time such as 30s or 2m, not ",
      detail::quote_name(arguments.join_timeout));
}

// Sets the variables in this process, since the launcher's store follows the family too. The ranks
// inherit both variables.
absl::Status choose_network(const RunArguments& arguments) {
  if (!arguments.family.empty()) setenv("FUNCOL_SOCKET_FAMILY", arguments.family.c_str(), 1);
  if (!arguments.interface) return absl::OkStatus();
  if (if_nametoindex(arguments.interface->c_str()) == 0) {
    return detail::invalid("--interface: this host has no interface ",
                           detail::quote_name(*arguments.interface));
  }
  setenv("FUNCOL_SOCKET_IFNAME", arguments.interface->c_str(), 1);
  return absl::OkStatus();
}

absl::StatusOr<LaunchResult> check_and_launch(RunArguments& arguments, const CLI::Option& command) {
  LaunchOptions& options = arguments.options;
  options.command = command.results();
  if (arguments.label) options.output = RankOutput::kLabelledLines;
  if (arguments.inherit_output) options.output = RankOutput::kInherit;
  if (arguments.binding == "cores") options.binding = Binding::kCores;
  if (arguments.binding == "numa") options.binding = Binding::kNuma;
  if (!absl::ParseDuration(arguments.grace, &options.stop_grace) ||
      options.stop_grace < absl::ZeroDuration()) {
    return detail::invalid("--grace takes a time such as 30s or 2m, not \"", arguments.grace, '"');
  }
  FUNCOL_RETURN_IF_ERROR(read_nodes(arguments));
  FUNCOL_RETURN_IF_ERROR(choose_network(arguments));
  return launch(options);
}

void add_node_options(CLI::App& parser, RunArguments& arguments) {
  parser.add_option("--nnodes", arguments.options.nodes,
                    "Number of nodes, each with a funcol run of its own");
  parser.add_option("--node-rank", arguments.node, "Which of them this is, from 0");
  parser.add_option("--master", arguments.master, "Where node 0 serves the store")
      ->type_name("HOST:PORT")
      ->excludes("--port");
  parser
      .add_option("--join-timeout", arguments.join_timeout, "How long to wait for the other nodes")
      ->envname("FUNCOL_TIMEOUT")
      ->capture_default_str();
  parser
      .add_option("--interface", arguments.interface,
                  "The network interface for traffic between nodes")
      ->type_name("NAME");
  parser.add_option("--family", arguments.family, "Use only this family of addresses")
      ->check(CLI::IsMember({"ipv4", "ipv6"}));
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

// An ordinary list option would split an argument such as "[a,b]". An option that is still short of
// its expected count takes each argument whole.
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
  parser->add_option("-n,--ranks", arguments->options.ranks, "Number of ranks on this node")
      ->required();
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
  parser
      ->add_option("--max-restarts", arguments->options.max_restarts,
                   "How often each rank is started again after it fails")
      ->capture_default_str();
  parser
      ->add_option("--bind", arguments->binding,
                   "Keep each rank on cores of its own, or on their NUMA node")
      ->check(CLI::IsMember({"none", "cores", "numa"}))
      ->capture_default_str();
  add_node_options(*parser, *arguments);
  const CLI::Option* command = add_verbatim_command(*parser);
  return {parser,
          [arguments, command] { return exit_status_for(check_and_launch(*arguments, *command)); }};
}

}  // namespace funcol::tools
