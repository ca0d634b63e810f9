// The protocol's bytes, written apart from the library's encoder so that each checks the other.
#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "base/deadline.h"
#include "base/socket.h"
#include "funcol/process_group/store.h"
#include "support/catch.h"

namespace funcol::test {

inline constexpr absl::Duration kPatience = absl::Seconds(60);

template <class Integer>
std::string bytes_of(Integer value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

inline std::string u8(uint8_t value) { return bytes_of(value); }
inline std::string u32(uint32_t value) { return bytes_of(value); }
inline std::string u64(uint64_t value) { return bytes_of(value); }
inline std::string blob(std::string_view bytes) { return u64(bytes.size()).append(bytes); }
inline std::string validate() { return u8(0) + u32(0x3C85F7CE); }

template <class T>
T value_of(absl::StatusOr<T> outcome) {
  REQUIRE_OK(outcome.status());
  return *std::move(outcome);
}

inline std::shared_ptr<Store> client_of(const TcpStoreServer& server) {
  return value_of(connect_tcp_store("127.0.0.1", server.port(), {.timeout = kPatience}));
}

// One end of a connection, driven byte by byte.
class RawSocket {
 public:
  explicit RawSocket(detail::FileDescriptor socket) : socket_(std::move(socket)) {}
  explicit RawSocket(const TcpStoreServer& server)
      : socket_(value_of(detail::connect_to(
            value_of(detail::resolve("127.0.0.1", server.port())).front(), deadline_))) {}

  // Stops early if the peer hangs up.
  void send(std::string_view bytes) const {
    while (!bytes.empty()) {
      REQUIRE_OK(detail::wait_for_descriptor(socket_.get(), POLLOUT, deadline_));
      const ssize_t sent = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (sent < 0) return;
      bytes.remove_prefix(sent);
    }
  }

  // Gives fewer bytes if the peer hangs up.
  std::string receive(size_t size) const {
    std::string bytes(size, '\0');
    size_t filled = 0;
    while (filled < size) {
      REQUIRE_OK(detail::wait_for_descriptor(socket_.get(), POLLIN, deadline_));
      const ssize_t received = ::recv(socket_.get(), bytes.data() + filled, size - filled, 0);
      if (received <= 0) break;
      filled += received;
    }
    return bytes.substr(0, filled);
  }

  void expect(const std::string& bytes) const { REQUIRE(receive(bytes.size()) == bytes); }

  void exchange(const std::string& request, const std::string& reply) const {
    send(request);
    expect(reply);
  }

 private:
  detail::Deadline deadline_{kPatience};
  detail::FileDescriptor socket_;
};

// A loopback port, at which the test plays the server.
class ScriptedPort {
 public:
  int number() const { return listeners_.port; }

  // `request` is the code that must follow VALIDATE.
  RawSocket accept_client(uint8_t request = 13) const {
    const int listener = listeners_.sockets.front().get();
    REQUIRE_OK(detail::wait_for_descriptor(listener, POLLIN, detail::Deadline(kPatience)));
    RawSocket socket{detail::FileDescriptor(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK))};
    socket.expect(validate() + u8(request));
    return socket;
  }

  RawSocket greet_client() const {
    RawSocket socket = accept_client();
    socket.send(socket.receive(4));
    return socket;
  }

 private:
  detail::Listeners listeners_ = value_of(detail::listen_on("127.0.0.1", 0));
};

}  // namespace funcol::test
