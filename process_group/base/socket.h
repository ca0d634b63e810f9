// TCP sockets. All are non-blocking and close on exec.
#pragma once

#include <absl/status/statusor.h>
#include <sys/socket.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/deadline.h"
#include "base/file_descriptor.h"

namespace funcol::detail {

struct SocketAddress {
  sockaddr_storage storage = {};
  socklen_t length = sizeof(sockaddr_storage);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  int port() const;
  void set_port(int port);
  // In network order: 4 bytes, or 16.
  std::string_view host_bytes() const;
  bool is_loopback() const;

  friend bool operator==(const SocketAddress& left, const SocketAddress& right);
};

// The two ends of a connection.
struct SocketEnds {
  // Empty unless the socket is connected now.
  static std::optional<SocketEnds> of(int socket);

  // Whether the addresses alone show that the peer is in this network namespace.
  bool on_one_host() const;

  SocketAddress own;
  SocketAddress peer;
};

// "host:port", with brackets around an IPv6 address.
std::string endpoint_text(std::string_view host, int port);

// Whether `host` means loopback on every machine: "localhost", or a loopback address.
bool is_loopback_everywhere(std::string_view host);

// AF_INET or AF_INET6, as FUNCOL_SOCKET_FAMILY asks, or AF_UNSPEC if the variable is not set.
absl::StatusOr<int> socket_family();

// Every address of a name, an IPv4 address, or an IPv6 address with or without brackets. Gives
// kNotFound for a name that does not resolve now, and kInvalidArgument for a host that never can.
// A name's addresses are narrowed to socket_family().
absl::StatusOr<std::vector<SocketAddress>> resolve(std::string_view host, int port);

// Makes one attempt. kNotFound means that the host answered, and that nothing listens there.
absl::StatusOr<FileDescriptor> connect_to(const SocketAddress& address, const Deadline& deadline);
// The two halves of connect_to. The second is for when the socket has become writable.
absl::StatusOr<FileDescriptor> begin_connect(const SocketAddress& address);
absl::Status finish_connect(int socket);

struct Listeners {
  std::vector<FileDescriptor> sockets;
  int port = 0;
};

// Listens, on one port, at each of `addresses` that this machine has. An error begins with
// `action`.
absl::StatusOr<Listeners> listen_at(const std::vector<SocketAddress>& addresses, int port,
                                    const std::string& action);
absl::StatusOr<Listeners> listen_on(std::string_view host, int port);

// Also for a local listener. The result is not valid if no client was waiting.
absl::StatusOr<FileDescriptor> accept_from(int listener);

// Write or read all of the bytes, on a connection to a server. A hang-up gives kUnavailable.
absl::Status send_bytes(int socket, std::string_view bytes, const Deadline& deadline);
absl::StatusOr<std::string> receive_bytes(int socket, size_t size, const Deadline& deadline);

// Sets TCP_NODELAY, so that a small request or reply does not wait to fill a packet.
void send_without_delay(int socket);

}  // namespace funcol::detail
