#include "launch/rank_start.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "base/variable.h"
#include "bootstrap/launchers.h"
#include "bootstrap/settings.h"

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

bool set_environment(const LaunchOptions& options, const NodeShare& share, const RankStart& start) {
  drop_torchrun_variables();
  const auto set = [](const char* name, const auto&... value) {
    return setenv(name, detail::text(value...).c_str(), /*replace=*/1) == 0;
  };
  const bool has_threads = !detail::variable("OMP_NUM_THREADS").empty();
  return (has_threads || set("OMP_NUM_THREADS", start.cores.threads)) && set("RANK", start.rank) &&
         set("LOCAL_RANK", start.rank - share.first_rank) && set("WORLD_SIZE", share.world_size) &&
         set("LOCAL_WORLD_SIZE", options.ranks) && set("MASTER_ADDR", options.host) &&
         set("MASTER_PORT", share.store_port) && set(detail::kJobIdVariable, share.job_id) &&
         set(kNodeIdVariable, share.node_id()) &&
         set("FUNCOL_LAUNCHER_STORE", options.host, ':', share.store_port) &&
         // Without this, PyTorch's rank 0 would try to serve a store on the launcher's port.
         set("TORCHELASTIC_USE_AGENT_STORE", "True") &&
         set(detail::kMaxRestartsVariable, options.max_restarts) &&
         set("FUNCOL_RESTART_COUNT", start.restarts) && set(kLaunchedRankVariable, start.rank);
}

bool open_pipe(FileDescriptor& read_end, FileDescriptor& write_end) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return false;
  read_end = FileDescriptor(ends[0]);
  write_end = FileDescriptor(ends[1]);
  return true;
}

bool redirect(const FileDescriptor& source, int target) {
  return !source.valid() || dup2(source.get(), target) >= 0;
}

bool empty_standard_input() {
  const FileDescriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  return nothing.valid() && redirect(nothing, STDIN_FILENO);
}

// Returns only on failure, with errno.
int execute(const std::vector<std::string>& command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  return errno;
}

}  // namespace

bool open_output_pipes(OutputPipes& read_ends, OutputPipes& write_ends) {
  return open_pipe(read_ends.out, write_ends.out) && open_pipe(read_ends.err, write_ends.err);
}

std::optional<Report> start_rank(Supervisor& supervisor, const LaunchOptions& options,
                                 const rlimit& open_files, const NodeShare& share,
                                 const RankStart& start) {
  using enum Report::Kind;
  const int rank = start.rank;
  // A successful exec closes the child's end with nothing sent.
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    return Report{kCannotSpawn, rank, errno};
  }
  const FileDescriptor parent_end(ends[0]);
  FileDescriptor child_end(ends[1]);
  const auto become_rank = [&] {
    // The supervisor has left the launcher's process group by the time of a restart.
    if (start.restarts > 0) setpgid(0, start.process_group);
    const bool prepared =
        set_environment(options, share, start) && (rank == 0 || empty_standard_input()) &&
        redirect(start.output.out, STDOUT_FILENO) && redirect(start.output.err, STDERR_FILENO) &&
        setrlimit(RLIMIT_NOFILE, &open_files) == 0 &&
        (start.cores.cpus.empty() || restrict_to_cpus(start.cores.cpus));
    const int error = prepared ? execute(options.command) : errno;
    send_message(child_end.get(), Report{prepared ? kCannotExecute : kCannotSpawn, rank, error});
    _exit(EXIT_FAILURE);
  };
  if (!supervisor.start_rank(rank, become_rank)) return Report{kCannotSpawn, rank, errno};
  child_end = {};
  return receive_message<Report>(parent_end.get());
}

}  // namespace funcol::tools
