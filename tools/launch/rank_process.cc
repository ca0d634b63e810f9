#include "launch/rank_process.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "base/job_name.h"
#include "base/status.h"

namespace funcol::tools {
namespace {

using detail::FileDescriptor;

// torchrun's variables describe an outer job, and would send a rank to that job's store.
void drop_torchrun_variables() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("TORCHELASTIC_")) names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

bool set_environment(const RankSetup& setup, int rank) {
  drop_torchrun_variables();
  const Order& start = setup.start;
  std::vector<std::pair<std::string, std::string>> variables = setup.options.environment;
  variables.insert(variables.end(), {{"RANK", std::to_string(rank)},
                                     {"LOCAL_RANK", std::to_string(rank - start.first_rank)},
                                     {"WORLD_SIZE", std::to_string(start.world_size)},
                                     {"LOCAL_WORLD_SIZE", std::to_string(setup.options.ranks)},
                                     {"MASTER_ADDR", setup.options.host},
                                     {"MASTER_PORT", std::to_string(start.store_port)},
                                     {detail::kJobIdVariable, std::to_string(start.job_id)},
                                     {"FUNCOL_LAUNCHER_STORE",
                                      detail::text(setup.options.host, ':', start.store_port)}});
  for (const auto& [name, value] : variables) {
    if (setenv(name.c_str(), value.c_str(), /*replace=*/1) != 0) return false;
  }
  return true;
}

bool redirect(const FileDescriptor& source, int target) {
  return !source.valid() || dup2(source.get(), target) >= 0;
}

bool empty_standard_input() {
  const FileDescriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  return nothing.valid() && redirect(nothing, STDIN_FILENO);
}

bool prepare_process(const RankSetup& setup, int rank, const OutputPipes& output) {
  return set_environment(setup, rank) && (rank == 0 || empty_standard_input()) &&
         redirect(output.out, STDOUT_FILENO) && redirect(output.err, STDERR_FILENO) &&
         setrlimit(RLIMIT_NOFILE, &setup.open_files) == 0;
}

// Returns only on failure.
Report become_rank(const RankSetup& setup, int rank, const OutputPipes& output) {
  std::vector<char*> arguments;
  arguments.reserve(setup.options.command.size() + 1);
  for (const std::string& argument : setup.options.command) {
    arguments.push_back(const_cast<char*>(argument.c_str()));
  }
  arguments.push_back(nullptr);
  if (!prepare_process(setup, rank, output)) {
    return {.kind = Report::Kind::kCannotSpawn, .rank = rank, .error_number = errno};
  }
  execvp(arguments[0], arguments.data());
  return {.kind = Report::Kind::kCannotExecute, .rank = rank, .error_number = errno};
}

}  // namespace

std::optional<Report> start_program(Supervisor& supervisor, const RankSetup& setup, int rank,
                                    const OutputPipes& output) {
  const auto cannot_spawn = [rank] {
    return Report{.kind = Report::Kind::kCannotSpawn, .rank = rank, .error_number = errno};
  };
  // A successful exec closes the child's end with nothing sent.
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return cannot_spawn();
  const FileDescriptor parent_end(ends[0]);
  FileDescriptor child_end(ends[1]);

  const bool started = supervisor.start_rank(rank, [&] {
    send_message(child_end.get(), become_rank(setup, rank, output));
    _exit(EXIT_FAILURE);
  });
  if (!started) return cannot_spawn();
  child_end = {};
  return receive_message<Report>(parent_end.get());
}

}  // namespace funcol::tools
