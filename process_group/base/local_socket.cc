#include "base/local_socket.h"

#include <absl/time/clock.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>

#include "base/status.h"

namespace funcol::detail {
namespace {

struct AbstractAddress {
  explicit AbstractAddress(const std::string& name) {
    address.sun_family = AF_UNIX;
    length = offsetof(sockaddr_un, sun_path) + 1 +
             name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{};
  socklen_t length;
};

struct SocketMessage {
  SocketMessage(const void* message, size_t bytes) : payload{const_cast<void*>(message), bytes} {
    header.msg_iov = &payload;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof(control);
  }

  iovec payload;
  alignas(cmsghdr) char control[CMSG_SPACE(LocalSocket::kMostDescriptors * sizeof(int))] = {};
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

}  // namespace

absl::StatusOr<LocalSocket> LocalSocket::open() {
  LocalSocket made(open_descriptor(
      [] { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }));
  if (!made.valid()) return system_error("cannot create a local socket", errno);
  return made;
}

absl::StatusOr<LocalSocket> LocalSocket::listen(const std::string& name) {
  FUNCOL_ASSIGN_OR_RETURN(LocalSocket listener, open());
  const AbstractAddress address(name);
  if (bind(listener.descriptor(), address.get(), address.length) != 0 ||
      ::listen(listener.descriptor(), SOMAXCONN) != 0) {
    return system_error("cannot listen on a local socket", errno);
  }
  return listener;
}

absl::StatusOr<LocalSocket> LocalSocket::connect(const std::string& name,
                                                 const Deadline& deadline) {
  FUNCOL_ASSIGN_OR_RETURN(LocalSocket link, open());
  const AbstractAddress address(name);
  while (::connect(link.descriptor(), address.get(), address.length) != 0) {
    // EAGAIN means that the listener's backlog is full.
    if ((errno != EAGAIN && errno != EINTR) || deadline.passed()) {
      return system_error("cannot connect to a local socket", errno);
    }
    absl::SleepFor(absl::Milliseconds(1));
  }
  if (!link.peer_is_same_user()) {
    return absl::PermissionDeniedError("the local socket belongs to another user");
  }
  return link;
}

absl::StatusOr<LocalSocket> LocalSocket::accept() const {
  LocalSocket link(open_descriptor(
      [&] { return accept4(descriptor(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); }));
  if (!link.valid() && errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
    return system_error("cannot accept a rank's connection", errno);
  }
  if (!link.valid() || !link.peer_is_same_user()) return LocalSocket();
  return link;
}

absl::Status LocalSocket::send(const void* message, size_t bytes, absl::Span<const int> descriptors,
                               const Deadline& deadline) const {
  SocketMessage packet(message, bytes);
  const size_t rights_bytes = descriptors.size() * sizeof(int);
  packet.header.msg_controllen = descriptors.empty() ? 0 : CMSG_SPACE(rights_bytes);
  if (cmsghdr* rights = CMSG_FIRSTHDR(&packet.header)) {
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(rights_bytes);
    std::memcpy(CMSG_DATA(rights), descriptors.data(), rights_bytes);
  }
  while (sendmsg(descriptor(), &packet.header, MSG_NOSIGNAL) < 0) {
    // Descriptors in flight count against the sender's limit, so the receiver is not at fault.
    if (errno == ETOOMANYREFS) return system_error("cannot pass on shared memory", EMFILE);
    if (errno != EAGAIN && errno != EINTR) return system_error("cannot send to a rank", errno);
    FUNCOL_RETURN_IF_ERROR(wait_for_descriptor(descriptor(), POLLOUT, deadline));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<FileDescriptor>> LocalSocket::receive(void* message, size_t bytes,
                                                                 const Deadline& deadline) const {
  SocketMessage packet(message, bytes);
  ssize_t received = 0;
  while (true) {
    // Poll first: a read that races with the peer's last send and close can see end-of-file on
    // Linux while that message is still queued.
    FUNCOL_RETURN_IF_ERROR(wait_for_descriptor(descriptor(), POLLIN, deadline));
    reserve_standard_streams();
    received = recvmsg(descriptor(), &packet.header, MSG_CMSG_CLOEXEC);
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

bool LocalSocket::peer_is_same_user() const {
  ucred peer{};
  socklen_t length = sizeof(peer);
  return getsockopt(descriptor(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
         peer.uid == geteuid();
}

}  // namespace funcol::detail
