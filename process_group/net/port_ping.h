#pragma once

#include <absl/status/statusor.h>
#include <poll.h>

#include <optional>
#include <vector>

#include "base/deadline.h"
#include "base/socket.h"

namespace funcol::detail::net {

// Asks a host's kernel whether a port is open, by a connection that carries nothing. Never blocks.
class PortPing {
 public:
  explicit PortPing(const SocketAddress& address) : socket_(begin_connect(address)) {}

  // Empty until there is an answer or time has run out. kNotFound means that the port is closed.
  std::optional<absl::Status> outcome() const {
    if (!socket_.ok()) return socket_.status();
    pollfd request{socket_->get(), POLLOUT, 0};
    if (poll(&request, 1, 0) > 0) return finish_connect(socket_->get());
    if (deadline_.passed()) return absl::DeadlineExceededError("its host did not answer");
    return std::nullopt;
  }
  void add_to(std::vector<pollfd>& awaited) const {
    if (socket_.ok()) awaited.push_back({socket_->get(), POLLOUT, 0});
  }

 private:
  absl::StatusOr<FileDescriptor> socket_;
  // Long enough for the kernel to repeat a lost request once.
  Deadline deadline_{absl::Milliseconds(1500)};
};

}  // namespace funcol::detail::net
