#include "store/client_connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdint>

#include "store/protocol.h"

namespace funcol::detail::store {
namespace {

constexpr uint32_t kPingNonce = 0x66756E63;

absl::Status not_a_store() {
  return absl::FailedPreconditionError("the reply does not follow the store's protocol");
}

}  // namespace

absl::Status ClientConnection::shake_hands(const Deadline& deadline) {
  std::string request;
  put_code(request, Code::kValidate);
  put_integer(request, kValidateMagic);
  FUNCOL_RETURN_IF_ERROR(send(request, deadline));
  return ping(deadline);
}

absl::Status ClientConnection::ping(const Deadline& deadline) {
  std::string request;
  put_code(request, Code::kPing);
  put_integer(request, kPingNonce);
  FUNCOL_ASSIGN_OR_RETURN(const uint32_t echo, ask<uint32_t>(request, deadline));
  return echo == kPingNonce ? absl::OkStatus() : not_a_store();
}

absl::Status ClientConnection::send(std::string_view bytes, const Deadline& deadline) {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      bytes.remove_prefix(sent);
    } else if (errno == EAGAIN) {
      FUNCOL_RETURN_IF_ERROR(wait_for_descriptor(socket_.get(), POLLOUT, deadline));
    } else if (errno != EINTR) {
      return system_error("send", errno);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ClientConnection::receive_blob(const Deadline& deadline) {
  FUNCOL_ASSIGN_OR_RETURN(const uint64_t size, receive<uint64_t>(deadline));
  if (size > kMaxValueBytes) return not_a_store();
  std::string blob(size, '\0');
  FUNCOL_RETURN_IF_ERROR(receive_bytes(blob.data(), size, deadline));
  return blob;
}

absl::Status ClientConnection::receive_bytes(char* bytes, size_t size, const Deadline& deadline) {
  for (size_t filled = 0; filled < size;) {
    const ssize_t received = recv(socket_.get(), bytes + filled, size - filled, 0);
    if (received > 0) {
      filled += received;
    } else if (received == 0) {
      return absl::UnavailableError("the server closed the connection");
    } else if (errno == EAGAIN) {
      FUNCOL_RETURN_IF_ERROR(wait_for_descriptor(socket_.get(), POLLIN, deadline));
    } else if (errno != EINTR) {
      return system_error("recv", errno);
    }
  }
  return absl::OkStatus();
}

}  // namespace funcol::detail::store
