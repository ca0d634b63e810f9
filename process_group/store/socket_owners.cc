#include "store/socket_owners.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <cerrno>

#include "base/status.h"

namespace funcol::detail::store {

absl::StatusOr<SocketOwners> SocketOwners::open() {
  FileDescriptor netlink = open_descriptor([] {
    return socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  });
  if (!netlink.valid()) return system_error("cannot ask who owns the store's sockets", errno);
  return SocketOwners(std::move(netlink));
}

std::optional<uid_t> SocketOwners::of_listener(const SocketAddress& address) const {
  SocketAddress nobody;
  nobody.storage.ss_family = address.storage.ss_family;
  return of_connection(address, nobody);
}

std::optional<uid_t> SocketOwners::of_connection(const SocketAddress& address,
                                                 const SocketAddress& other_end) const {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } question{};
  question.header.nlmsg_len = sizeof question;
  question.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  question.header.nlmsg_flags = NLM_F_REQUEST;
  question.body.sdiag_family = address.storage.ss_family;
  question.body.sdiag_protocol = IPPROTO_TCP;
  question.body.idiag_states = ~0U;
  inet_diag_sockid& id = question.body.id;
  id.idiag_sport = htons(address.port());
  id.idiag_dport = htons(other_end.port());
  address.host_bytes().copy(reinterpret_cast<char*>(id.idiag_src), sizeof id.idiag_src);
  other_end.host_bytes().copy(reinterpret_cast<char*>(id.idiag_dst), sizeof id.idiag_dst);
  if (address.storage.ss_family == AF_INET6) {
    id.idiag_if = reinterpret_cast<const sockaddr_in6*>(address.get())->sin6_scope_id;
  }
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  // The kernel has answered by the time that `send` returns.
  if (send(netlink_.get(), &question, sizeof question, 0) < 0 ||
      recv(netlink_.get(), &answer, sizeof answer, 0) != sizeof answer ||
      answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  // For want of a connection the kernel gives a listener on the port. A socket that has been closed
  // has no inode, and passes for root's.
  const bool listens = other_end.port() == 0;
  if ((answer.body.idiag_state == TCP_LISTEN) != listens || answer.body.idiag_inode == 0) {
    return std::nullopt;
  }
  return answer.body.idiag_uid;
}

}  // namespace funcol::detail::store
