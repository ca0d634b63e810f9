#include "workload/job/message_socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstdint>

#include "base/deadline.h"
#include "base/socket.h"
#include "base/status.h"
#include "common/interruption.h"

namespace funcol::tools {

absl::StatusOr<std::pair<MessageSocket, MessageSocket>> MessageSocket::make_pair() {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    return detail::system_error("cannot make a socket pair", errno);
  }
  return std::pair(MessageSocket(detail::FileDescriptor(ends[0])),
                   MessageSocket(detail::FileDescriptor(ends[1])));
}

absl::Status MessageSocket::send(std::string_view message, absl::Duration limit) const {
  const auto size = static_cast<uint32_t>(message.size());
  const std::string frame =
      std::string(reinterpret_cast<const char*>(&size), sizeof(size)).append(message);
  return detail::with_context(detail::send_bytes(descriptor(), frame, detail::Deadline(limit)),
                              "cannot send a message");
}

absl::StatusOr<std::string> MessageSocket::receive(absl::Duration limit) const {
  const detail::Deadline deadline(limit);
  uint32_t size = 0;
  absl::StatusOr<std::string> bytes = detail::receive_bytes(descriptor(), sizeof(size), deadline);
  if (bytes.ok()) {
    bytes->copy(reinterpret_cast<char*>(&size), sizeof(size));
    bytes = detail::receive_bytes(descriptor(), size, deadline);
  }
  if (!absl::IsUnavailable(bytes.status())) return bytes;
  return absl::UnavailableError("the other process has ended");
}

absl::StatusOr<std::string> MessageSocket::receive_until_interrupted(absl::Duration limit) const {
  constexpr absl::Duration kLookInterval = absl::Milliseconds(100);
  const detail::Deadline deadline(limit);
  while (!deadline.passed() && absl::IsDeadlineExceeded(detail::wait_for_descriptor(
                                   descriptor(), POLLIN, detail::Deadline(kLookInterval)))) {
    if (interruption_overdue()) return absl::CancelledError("still running when interrupted");
  }
  return receive(deadline.remaining());
}

}  // namespace funcol::tools
