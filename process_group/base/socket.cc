#include "base/socket.h"

#include <absl/strings/match.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>

#include "base/status.h"
#include "base/variable.h"

namespace funcol::detail {
namespace {

constexpr int kMaxPort = 65535;
// A port that is free on a host's first address may be taken on its second, so listen_at retries.
constexpr int kFreePortAttempts = 8;

void enable(int socket, int level, int option) {
  const int on = 1;
  setsockopt(socket, level, option, &on, sizeof on);
}

FileDescriptor open_socket(const SocketAddress& address) {
  FileDescriptor result = open_descriptor([&] {
    return socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  });
  // Clients set SO_REUSEADDR too: a server cannot bind a closed socket's port unless both sockets
  // set the option.
  if (result.valid()) enable(result.get(), SOL_SOCKET, SO_REUSEADDR);
  return result;
}

absl::Status connect_error(int error_number) {
  const absl::Status error = system_error("connect", error_number);
  return error_number == ECONNREFUSED ? absl::NotFoundError(error.message()) : error;
}

// Returns 0 or an error number.
int add_listener(SocketAddress address, Listeners& listeners) {
  FileDescriptor socket = open_socket(address);
  if (!socket.valid()) return errno;
  if (address.storage.ss_family == AF_INET6) enable(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY);
  address.set_port(listeners.port);
  if (bind(socket.get(), address.get(), address.length) != 0 ||
      listen(socket.get(), SOMAXCONN) != 0 ||
      getsockname(socket.get(), address.get(), &address.length) != 0) {
    return errno;
  }
  listeners.port = address.port();
  listeners.sockets.push_back(std::move(socket));
  return 0;
}

int add_listeners(const std::vector<SocketAddress>& addresses, Listeners& listeners) {
  for (const SocketAddress& address : addresses) {
    const int error = add_listener(address, listeners);
    if (error != 0 && error != EADDRNOTAVAIL && error != EAFNOSUPPORT) return error;
  }
  return listeners.sockets.empty() ? EADDRNOTAVAIL : 0;
}

absl::Status lookup_error(std::string_view host, int error, int error_number, bool may_be_name) {
  const std::string action = text("cannot resolve ", quote(host));
  const absl::Status cause = error == EAI_SYSTEM || error == EAI_MEMORY
                                 ? system_error(action, error == EAI_MEMORY ? ENOMEM : error_number)
                                 : invalid(action, ": ", gai_strerror(error));
  if (absl::IsResourceExhausted(cause)) return cause;
  // A resolver that cannot open its files says that the name is unknown.
  FUNCOL_RETURN_IF_ERROR(check_free_descriptors(1, action));
  return {may_be_name ? absl::StatusCode::kNotFound : absl::StatusCode::kInvalidArgument,
          cause.message()};
}

absl::StatusOr<std::vector<SocketAddress>> look_up(std::string_view host, int port, int flags) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = flags;
  // No host name has brackets or colons, so a mistyped address need not wait for a name server.
  if (host.find_first_of("[]:") != std::string_view::npos) hints.ai_flags = AI_NUMERICHOST;
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  const std::string name(bracketed ? host.substr(1, host.size() - 2) : host);

  addrinfo* first = nullptr;
  reserve_standard_streams();
  if (const int error = getaddrinfo(name.c_str(), nullptr, &hints, &first); error != 0) {
    return lookup_error(host, error, errno, hints.ai_flags != AI_NUMERICHOST);
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<SocketAddress> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    SocketAddress address{.length = entry->ai_addrlen};
    std::memcpy(&address.storage, entry->ai_addr, entry->ai_addrlen);
    address.set_port(port);
    if (std::ranges::find(addresses, address) == addresses.end()) addresses.push_back(address);
  }
  return addresses;
}

}  // namespace

int SocketAddress::port() const {
  return ntohs(storage.ss_family == AF_INET6
                   ? reinterpret_cast<const sockaddr_in6*>(&storage)->sin6_port
                   : reinterpret_cast<const sockaddr_in*>(&storage)->sin_port);
}

void SocketAddress::set_port(int port) {
  (storage.ss_family == AF_INET6 ? reinterpret_cast<sockaddr_in6*>(&storage)->sin6_port
                                 : reinterpret_cast<sockaddr_in*>(&storage)->sin_port) =
      htons(static_cast<uint16_t>(port));
}

std::string_view SocketAddress::host_bytes() const {
  if (storage.ss_family == AF_INET6) {
    const in6_addr& host = reinterpret_cast<const sockaddr_in6*>(&storage)->sin6_addr;
    return {reinterpret_cast<const char*>(&host), sizeof host};
  }
  const in_addr& host = reinterpret_cast<const sockaddr_in*>(&storage)->sin_addr;
  return {reinterpret_cast<const char*>(&host), sizeof host};
}

bool SocketAddress::is_loopback() const {
  if (storage.ss_family == AF_INET) return host_bytes().front() == IN_LOOPBACKNET;
  return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(&storage)->sin6_addr);
}

std::optional<SocketEnds> SocketEnds::of(int socket) {
  SocketEnds ends;
  if (getsockname(socket, ends.own.get(), &ends.own.length) != 0 ||
      getpeername(socket, ends.peer.get(), &ends.peer.length) != 0) {
    return std::nullopt;
  }
  return ends;
}

bool SocketEnds::on_one_host() const {
  return peer.host_bytes() == own.host_bytes() || peer.is_loopback();
}

bool operator==(const SocketAddress& left, const SocketAddress& right) {
  return left.length == right.length && std::memcmp(left.get(), right.get(), left.length) == 0;
}

std::string endpoint_text(std::string_view host, int port) {
  const bool bare_ipv6 = host.find(':') != std::string_view::npos && !host.starts_with('[');
  return bare_ipv6 ? text('[', host, "]:", port) : text(host, ':', port);
}

bool is_loopback_everywhere(std::string_view host) {
  if (absl::EqualsIgnoreCase(std::string(host), "localhost")) return true;
  const absl::StatusOr<std::vector<SocketAddress>> addresses = look_up(host, 0, AI_NUMERICHOST);
  return addresses.ok() && std::ranges::all_of(*addresses, &SocketAddress::is_loopback);
}

absl::StatusOr<int> socket_family() {
  const std::string family = variable("FUNCOL_SOCKET_FAMILY");
  if (family.empty()) return AF_UNSPEC;
  if (family == "ipv4") return AF_INET;
  if (family == "ipv6") return AF_INET6;
  return invalid("FUNCOL_SOCKET_FAMILY=", quote(family), " is not ipv4 or ipv6");
}

absl::StatusOr<std::vector<SocketAddress>> resolve(std::string_view host, int port) {
  if (host.empty()) return invalid("the host is empty");
  if (port < 0 || port > kMaxPort) return invalid("port ", port, " is not from 0 to ", kMaxPort);
  FUNCOL_ASSIGN_OR_RETURN(const int family, socket_family());
  FUNCOL_ASSIGN_OR_RETURN(std::vector<SocketAddress> addresses, look_up(host, port, 0));
  if (family == AF_UNSPEC || look_up(host, 0, AI_NUMERICHOST).ok()) return addresses;

  const bool is_this_host = std::ranges::any_of(addresses, &SocketAddress::is_loopback);
  std::erase_if(addresses,
                [&](const SocketAddress& other) { return other.storage.ss_family != family; });
  if (!addresses.empty()) return addresses;
  // /etc/hosts often gives a host's own name in one family only.
  if (is_this_host) return look_up(family == AF_INET ? "127.0.0.1" : "::1", port, AI_NUMERICHOST);
  return invalid(quote(host), " has no address of the family that ",
                 "FUNCOL_SOCKET_FAMILY=", variable("FUNCOL_SOCKET_FAMILY"), " asks for");
}

absl::StatusOr<FileDescriptor> connect_to(const SocketAddress& address, const Deadline& deadline) {
  FUNCOL_ASSIGN_OR_RETURN(FileDescriptor socket, begin_connect(address));
  FUNCOL_RETURN_IF_ERROR(wait_for_descriptor(socket.get(), POLLOUT, deadline));
  FUNCOL_RETURN_IF_ERROR(finish_connect(socket.get()));
  return socket;
}

absl::StatusOr<FileDescriptor> begin_connect(const SocketAddress& address) {
  FileDescriptor socket = open_socket(address);
  if (!socket.valid()) return system_error("socket", errno);
  if (connect(socket.get(), address.get(), address.length) != 0 && errno != EINPROGRESS &&
      errno != EINTR) {
    return connect_error(errno);
  }
  return socket;
}

absl::Status finish_connect(int socket) {
  int error = 0;
  socklen_t length = sizeof error;
  if (getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &length) != 0) error = errno;
  if (error != 0) return connect_error(error);
  // While nothing listens on a local port, the kernel may pick that port as a client's source port,
  // and TCP then connects the socket to itself.
  if (const auto ends = SocketEnds::of(socket); ends && ends->own == ends->peer) {
    // Closing by a reset frees the port at once for the server that is still to come.
    const linger reset{.l_onoff = 1, .l_linger = 0};
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    return connect_error(ECONNREFUSED);
  }
  send_without_delay(socket);
  return absl::OkStatus();
}

absl::StatusOr<Listeners> listen_at(const std::vector<SocketAddress>& addresses, int port,
                                    const std::string& action) {
  for (int attempt = 1;; ++attempt) {
    Listeners listeners{.sockets = {}, .port = port};
    const int error = add_listeners(addresses, listeners);
    if (error == 0) return listeners;
    if (error != EADDRINUSE || port != 0 || attempt == kFreePortAttempts) {
      return system_error(action, error);
    }
  }
}

absl::StatusOr<Listeners> listen_on(std::string_view host, int port) {
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<SocketAddress> addresses, resolve(host, port));
  return listen_at(addresses, port, text("cannot listen on ", endpoint_text(host, port)));
}

absl::StatusOr<FileDescriptor> accept_from(int listener) {
  FileDescriptor socket = open_descriptor(
      [&] { return accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
  if (socket.valid() || errno == EAGAIN || errno == EINTR || errno == ECONNABORTED) return socket;
  return system_error("cannot accept a rank's connection", errno);
}

absl::Status send_bytes(int socket, std::string_view bytes, const Deadline& deadline) {
  while (!bytes.empty()) {
    const ssize_t sent = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      bytes.remove_prefix(sent);
    } else if (errno == EAGAIN) {
      FUNCOL_RETURN_IF_ERROR(wait_for_descriptor(socket, POLLOUT, deadline));
    } else if (errno != EINTR) {
      return system_error("send", errno);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> receive_bytes(int socket, size_t size, const Deadline& deadline) {
  std::string bytes(size, '\0');
  for (size_t filled = 0; filled < size;) {
    const ssize_t received = recv(socket, bytes.data() + filled, size - filled, 0);
    if (received == 0) return absl::UnavailableError("the server closed the connection");
    if (received > 0) {
      filled += received;
    } else if (errno == EAGAIN) {
      FUNCOL_RETURN_IF_ERROR(wait_for_descriptor(socket, POLLIN, deadline));
    } else if (errno != EINTR) {
      return system_error("recv", errno);
    }
  }
  return bytes;
}

void send_without_delay(int socket) { enable(socket, IPPROTO_TCP, TCP_NODELAY); }

}  // namespace funcol::detail
