// A supervisor is the process between a command and the ranks that the command starts. It adopts
// whatever the ranks orphan, so its descendants are exactly the job's processes.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <sys/resource.h>
#include <sys/types.h>

#include <csignal>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/deadline.h"
#include "base/file_descriptor.h"

namespace funcol::tools {

struct RankExit {
  int rank = -1;
  int exit_status = 0;
  // The signal that killed the rank, or 0 if the rank exited.
  int signal = 0;

  bool ok() const { return exit_status == 0 && signal == 0; }
  // Such as "exited with status 7".
  std::string manner() const;
};

// Starts, watches and signals ranks. When to end them is for the caller to decide: `funcol run`
// does so after a rank fails, and a fault trial only after a hang.
class Supervisor {
 public:
  // Forks a supervisor, which runs `body` with all signals blocked and then exits.
  static absl::StatusOr<pid_t> start(absl::FunctionRef<void(Supervisor&)> body);

  // Forks a process that runs `body` with the command's signal mask, then calls std::exit, and is
  // killed if the supervisor dies. Returns false, with errno set, if there is no new process.
  bool start_rank(int rank, absl::FunctionRef<void()> body);
  // `listener` is called from `wait` and `kill_all`, in the order in which ranks ended.
  void on_exit(std::function<void(const RankExit&)> listener) { on_exit_ = std::move(listener); }

  // Returns when a child has ended or stopped, `deadline` has passed or `descriptor` is readable,
  // and says whether the descriptor is.
  bool wait(const detail::Deadline& deadline, int descriptor = -1);

  // `has_children` and `has_running_ranks` are as of the last `wait`.
  bool has_children() const { return has_children_; }
  bool has_running_ranks() const { return !running_.empty(); }
  bool is_stopped(int rank) const;
  std::set<pid_t> rank_processes() const;

  void signal_rank(int rank, int signal) const;
  void signal_ranks(int signal) const;
  // Reaches the ranks' descendants too, except for the members of the process group `spared`.
  void signal_all(int signal, pid_t spared = -1) const;
  // Returns false if a process outlived 30 s of SIGKILL.
  bool kill_all();

 private:
  explicit Supervisor(const sigset_t& ranks_mask);

  // As waitpid with WNOHANG.
  pid_t reap(pid_t which);

  const sigset_t ranks_mask_;
  detail::FileDescriptor child_events_;
  std::function<void(const RankExit&)> on_exit_;
  // By rank. A rank leaves when it is reaped, so no id here can have passed to another process.
  std::map<int, pid_t> running_;
  bool has_children_ = true;
};

// Empty if /proc is missing or numbers the processes of another namespace.
std::vector<pid_t> list_processes();
// The listed children of `ancestor`, their children and so on, parents first. Leaves out `spared`,
// and their descendants.
std::vector<pid_t> descendants_of(pid_t ancestor, const std::set<pid_t>& spared = {});
// As `descendants_of`, for this process.
std::vector<pid_t> find_descendants(const std::set<pid_t>& spared = {});

void wait_for_child(pid_t child);

// Raises this process's soft limit on descriptors, usually 1,024, to the hard limit. Returns the
// limits from before.
rlimit allow_all_descriptors();

}  // namespace funcol::tools
