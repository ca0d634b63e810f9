#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <optional>
#include <utility>

#include "base/file_descriptor.h"
#include "base/socket.h"

namespace funcol::detail::store {

// Asks the kernel, through sock_diag, which user owns a TCP socket of this network namespace. For
// one thread at a time.
class SocketOwners {
 public:
  static absl::StatusOr<SocketOwners> open();

  // Each owner is empty if there is no such socket, or the kernel will not say.
  std::optional<uid_t> of_listener(const SocketAddress& address) const;
  // Of the end at `address` of a connection with `other_end`, while a process has that end open.
  std::optional<uid_t> of_connection(const SocketAddress& address,
                                     const SocketAddress& other_end) const;

 private:
  explicit SocketOwners(FileDescriptor netlink) : netlink_(std::move(netlink)) {}

  FileDescriptor netlink_;
};

}  // namespace funcol::detail::store
