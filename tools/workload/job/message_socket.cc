#include "workload/job/message_socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstdint>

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
  const detail::Deadline deadline(limit);
  const auto size = static_cast<uint32_t>(message.size());
  const std::string frame =
      std::string(reinterpret_cast<const char*>(&size), sizeof(size)).append(message);
  for (std::string_view rest = frame; !rest.empty();) {
    FUNCOL_RETURN_IF_ERROR(detail::wait_for_descriptor(descriptor(), POLLOUT, deadline));
    const ssize_t count = ::send(descriptor(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN) return detail::system_error("cannot send a message", errno);
    if (count > 0) rest.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> MessageSocket::receive(absl::Duration limit) const {
  const detail::Deadline deadline(limit);
  uint32_t size = 0;
  FUNCOL_RETURN_IF_ERROR(fill(reinterpret_cast<char*>(&size), sizeof(size), deadline));
  std::string message(size, '\0');
  FUNCOL_RETURN_IF_ERROR(fill(message.data(), message.size(), deadline));
  return message;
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

absl::Status MessageSocket::fill(char* data, size_t size, const detail::Deadline& deadline) const {
  for (size_t done = 0; done < size;) {
    FUNCOL_RETURN_IF_ERROR(detail::wait_for_descriptor(descriptor(), POLLIN, deadline));
    const ssize_t count = ::recv(descriptor(), data + done, size - done, 0);
    if (count == 0) return absl::UnavailableError("the other process has ended");
    if (count < 0 && errno != EAGAIN) return detail::system_error("cannot get a message", errno);
    if (count > 0) done += count;
  }
  return absl::OkStatus();
}

}  // namespace funcol::tools
