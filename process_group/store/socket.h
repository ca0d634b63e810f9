// TCP sockets for the store. All are non-blocking and close on exec.
#pragma once

#include <absl/status/statusor.h>
#include <sys/socket.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/deadline.h"
#include "base/file_descriptor.h"

namespace funcol::detail::store {

struct Address {
  sockaddr_storage storage = {};
  socklen_t length = sizeof(sockaddr_storage);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  int port() const;
  void set_port(int port);
  // In network order: 4 bytes, or 16.
  std::string_view host_bytes() const;
  bool is_loopback() const;

  friend bool operator==(const Address& left, const Address& right);
};

// The two ends of a connection.
struct Ends {
  // Empty if the socket is not connected, or no longer.
  static std::optional<Ends> of(int socket);

  // Whether the addresses alone show that the peer is in this network namespace.
  bool on_one_host() const;

  Address own;
  Address peer;
};

// "host:port", with brackets around an IPv6 address.
std::string endpoint_text(std::string_view host, int port);

// Whether `host` means loopback on every machine: "localhost", or such an address.
bool is_loopback_everywhere(std::string_view host);

// Every address of a name, an IPv4 address, or an IPv6 address with or without brackets. Gives
// kInvalidArgument for a host that does not exist, and kUnavailable if the lookup failed for now.
// FUNCOL_SOCKET_FAMILY, "ipv4" or "ipv6", narrows a name's addresses to that family.
absl::StatusOr<std::vector<Address>> resolve(std::string_view host, int port);

// One attempt. kNotFound means that the host answered, and that nothing listens there.
absl::StatusOr<FileDescriptor> connect_to(const Address& address, const Deadline& deadline);

struct Listeners {
  std::vector<FileDescriptor> sockets;
  int port = 0;
};

// Listens, on one port, on each of the host's addresses that this machine has.
absl::StatusOr<Listeners> listen_on(std::string_view host, int port);
// The same as a store does: beyond loopback only with a secret, and then wherever other hosts may
// look for `host`.
absl::StatusOr<Listeners> listen_as_store(std::string_view host, int port, bool has_secret);

// Requests and replies are small and answer each other, so none should wait to fill a packet.
void send_without_delay(int socket);

}  // namespace funcol::detail::store
