#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>
#include <poll.h>

#include <memory>
#include <thread>

#include "base/doorbell.h"
#include "base/file_descriptor.h"

namespace funcol::detail::net {

// Rings a doorbell when a descriptor is ready. A rank waits for its own host's ranks on a futex,
// and no system call waits for both that and sockets, so one thread waits for the sockets.
class SocketWatcher {
 public:
  static absl::StatusOr<std::unique_ptr<SocketWatcher>> start(Doorbell& bell);
  SocketWatcher(const SocketWatcher&) = delete;
  SocketWatcher& operator=(const SocketWatcher&) = delete;
  ~SocketWatcher();

  // Each descriptor rings once.
  void arm(absl::Span<const pollfd> descriptors) const;

 private:
  SocketWatcher() = default;
  void run(Doorbell& bell) const;

  FileDescriptor epoll_;
  FileDescriptor stop_;
  std::thread thread_;
};

}  // namespace funcol::detail::net
