#include "base/local_socket.h"

#include <absl/time/clock.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>

#include "base/socket.h"
#include "base/status.h"

namespace funcol::detail {
namespace {

SocketAddress abstract_address(const std::string& name) {
  SocketAddress address;
  auto& local = reinterpret_cast<sockaddr_un&>(address.storage);
  local.sun_family = AF_UNIX;
  address.length = offsetof(sockaddr_un, sun_path) + 1 +
                   name.copy(local.sun_path + 1, sizeof(local.sun_path) - 1);
  return address;
}

struct SocketMessage {
  SocketMessage(const void* message, size_t bytes) : payload{const_cast<void*>(message), bytes} {
    header.msg_iov = &payload;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof(control);
  }

  iovec payload;
  alignas(cmsghdr) char control[CMSG_SPACE(kMostPacketDescriptors * sizeof(int))] = {};
  msghdr header{};
};

std::vector<FileDescriptor> take_descriptors(msghdr& header) {
  std::vector<FileDescriptor> descriptors;
  const cmsghdr* rights = CMSG_FIRSTHDR(&header);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return descriptors;
  for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(rights) + at, sizeof(number));
    descriptors.emplace_back(number);
  }
  return descriptors;
}

absl::StatusOr<FileDescriptor> open_local_socket() {
  FileDescriptor made = open_descriptor(
      [] { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
  if (!made.valid()) return system_error("cannot create a local socket", errno);
  return made;
}

bool peer_is_same_user(int socket) {
  ucred peer{};
  socklen_t length = sizeof(peer);
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid();
}

}  // namespace

absl::StatusOr<FileDescriptor> listen_local(const std::string& name) {
  FUNCOL_ASSIGN_OR_RETURN(FileDescriptor listener, open_local_socket());
  const SocketAddress address = abstract_address(name);
  if (bind(listener.get(), address.get(), address.length) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return system_error("cannot listen on a local socket", errno);
  }
  return listener;
}

absl::StatusOr<FileDescriptor> connect_local(const std::string& name, const Deadline& deadline) {
  FUNCOL_ASSIGN_OR_RETURN(FileDescriptor socket, open_local_socket());
  const SocketAddress address = abstract_address(name);
  while (connect(socket.get(), address.get(), address.length) != 0) {
    // EAGAIN means that the listener's backlog is full.
    if ((errno != EAGAIN && errno != EINTR) || deadline.passed()) {
      return system_error("cannot connect to a local socket", errno);
    }
    absl::SleepFor(absl::Milliseconds(1));
  }
  if (peer_is_same_user(socket.get())) return socket;
  return absl::PermissionDeniedError("the local socket belongs to another user");
}

absl::StatusOr<FileDescriptor> accept_local(int listener) {
  FUNCOL_ASSIGN_OR_RETURN(FileDescriptor socket, accept_from(listener));
  return peer_is_same_user(socket.get()) ? std::move(socket) : FileDescriptor();
}

absl::Status send_packet(int socket, const void* message, size_t bytes,
                         absl::Span<const int> descriptors, const Deadline& deadline) {
  SocketMessage packet(message, bytes);
  const size_t rights_bytes = descriptors.size() * sizeof(int);
  packet.header.msg_controllen = descriptors.empty() ? 0 : CMSG_SPACE(rights_bytes);
  if (cmsghdr* rights = CMSG_FIRSTHDR(&packet.header)) {
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(rights_bytes);
    std::memcpy(CMSG_DATA(rights), descriptors.data(), rights_bytes);
  }
  while (sendmsg(socket, &packet.header, MSG_NOSIGNAL) < 0) {
    // Descriptors in flight count against the sender's limit, so the receiver is not at fault.
    if (errno == ETOOMANYREFS) return system_error("cannot pass on shared memory", EMFILE);
    if (errno != EAGAIN && errno != EINTR) return system_error("cannot send to a rank", errno);
    FUNCOL_RETURN_IF_ERROR(wait_for_descriptor(socket, POLLOUT, deadline));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<FileDescriptor>> receive_packet(int socket, void* message, size_t bytes,
                                                           const Deadline& deadline) {
  SocketMessage packet(message, bytes);
  ssize_t received = 0;
  while (true) {
    // Poll first: a read that races with the peer's last send and close can see end-of-file on
    // Linux while that message is still queued.
    FUNCOL_RETURN_IF_ERROR(wait_for_descriptor(socket, POLLIN, deadline));
    reserve_standard_streams();
    received = recvmsg(socket, &packet.header, MSG_CMSG_CLOEXEC);
    if (received >= 0) break;
    // A reset is reported once, ahead of any message that the other end left.
    if (errno != EAGAIN && errno != EINTR && errno != ECONNRESET) {
      return system_error("cannot receive from a rank", errno);
    }
  }
  std::vector<FileDescriptor> descriptors = take_descriptors(packet.header);
  if (received == 0) return absl::UnavailableError("the connection was closed");
  if (static_cast<size_t>(received) != bytes || (packet.header.msg_flags & MSG_TRUNC) != 0) {
    return absl::FailedPreconditionError("a message has the wrong length");
  }
  if ((packet.header.msg_flags & MSG_CTRUNC) != 0) {
    return system_error("cannot take the other ranks' shared memory", EMFILE);
  }
  return descriptors;
}

}  // namespace funcol::detail
