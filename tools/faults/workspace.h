#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "base/file_descriptor.h"

namespace funcol::tools::faults {

// What a trial's processes get from the machine, and what they leave on it.
class Workspace {
 public:
  // Makes a folder under the temporary one, and reserves a port on the loopback address.
  static absl::StatusOr<Workspace> make();

  // In a forked process of the trial: sets its environment and sends its output to the folder.
  absl::Status enter();
  // In the supervisor, once those processes have ended.
  std::vector<std::string> find_leftovers();

  // Has the ranks' output and flight records. It stays unless it is removed.
  const std::filesystem::path& folder() const { return folder_; }
  void remove() const;

 private:
  std::filesystem::path folder_;
  // Bound but not listening, so that rank 0 can share the port and nobody else is given it.
  detail::FileDescriptor reservation_;
  int port_ = 0;
  // A pipe that the trial's processes, and any that they start, hold open.
  detail::FileDescriptor leash_;
  detail::FileDescriptor collar_;
  std::set<std::string> shared_memory_before_;
};

// Of this process.
int count_listening_sockets();

}  // namespace funcol::tools::faults
