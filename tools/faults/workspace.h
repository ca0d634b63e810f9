#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "base/file_descriptor.h"
#include "faults/host_network.h"

namespace funcol::tools::faults {

// What a trial's processes get from the machine, and what they leave on it.
class Workspace {
 public:
  // Makes a folder under TMPDIR, and reserves a port on the loopback address.
  static absl::StatusOr<Workspace> make();

  // In the caller of `make`, once it has forked the supervisor. The processes of a later trial must
  // not inherit the port's socket, since they would count it as their own.
  void leave_port_to_supervisor() { reservation_ = {}; }
  // In the supervisor, before it starts the ranks.
  absl::Status make_hosts(int count);
  // Has no hosts unless `make_hosts` was called.
  const HostNetwork& network() const { return network_; }

  // In a forked process of the trial: sets its environment and sends its output to the folder.
  absl::Status enter();
  // After `enter`: moves the process onto one of the hosts.
  absl::Status enter_host(int host) const;
  // In the supervisor, once the ranks have ended: the files and sockets that they left.
  std::vector<std::string> find_leftovers();

  // Holds the ranks' output and flight records, until `remove` is called.
  const std::filesystem::path& folder() const { return folder_; }
  void remove() const;

 private:
  std::filesystem::path folder_;
  // Bound but not listening, so that rank 0 can share the port and no other program gets it.
  detail::FileDescriptor reservation_;
  int port_ = 0;
  HostNetwork network_;
  std::set<std::string> shared_memory_before_;
};

// How many of this process's sockets are listening.
int count_listening_sockets();
// How long this process's busiest thread has run or waited for a core; 0 if the kernel does not
// say.
absl::Duration longest_runnable_time();

}  // namespace funcol::tools::faults
