#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "base/file_descriptor.h"

namespace funcol::tools::faults {

// Hosts that are made of network namespaces, and joined by a bridge. Nothing else can reach them or
// be reached from them, and they vanish with the last process that has this object.
class HostNetwork {
 public:
  // Moves this process, which must have a single thread, into the bridge's namespace for good.
  static absl::StatusOr<HostNetwork> make(int hosts);

  static std::string address_of(int host);
  int size() const { return static_cast<int>(hosts_.size()); }

  // Moves this process, which must have a single thread, onto `host`.
  absl::Status enter(int host) const;
  // Packets between the two hosts vanish from now on, with no ICMP message or reset. Safe in a
  // signal handler, in any process that has inherited this object.
  bool cut(int host, int other) const;

 private:
  struct Host {
    detail::FileDescriptor space;
    // Any socket of that namespace, for ioctl.
    detail::FileDescriptor control;
  };

  static absl::StatusOr<Host> enter_new_namespace();
  absl::Status connect(const Host& bridge) const;

  std::vector<Host> hosts_;
};

}  // namespace funcol::tools::faults
