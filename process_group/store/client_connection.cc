#include "store/client_connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdint>

#include "base/socket.h"
#include "store/secret.h"

namespace funcol::detail::store {
namespace {

constexpr uint32_t kPingNonce = 0x66756E63;

absl::Status not_a_store() {
  return absl::FailedPreconditionError("the reply does not follow the store's protocol");
}

}  // namespace

absl::Status ClientConnection::shake_hands(const Credentials& credentials,
                                           const Deadline& deadline) {
  // A server on this host needs no secret, since the kernel has said which user runs it.
  const std::optional<SocketEnds> ends = SocketEnds::of(socket_.get());
  const bool may_be_open =
      credentials.secret.empty() || credentials.allow_open_server || (ends && ends->on_one_host());
  FUNCOL_ASSIGN_OR_RETURN(
      const uint32_t echo,
      ask<uint32_t>(pack(Code::kValidate, kValidateMagic, Code::kPing, kPingNonce), deadline));
  if (echo == kSecretWanted) return prove_secret(credentials.secret, deadline);
  if (echo != kPingNonce) return not_a_store();
  if (may_be_open) return absl::OkStatus();
  return absl::PermissionDeniedError(
      text("it has no secret, so it is not the store of a job with ", kSecretVariable));
}

absl::Status ClientConnection::prove_secret(const std::string& secret, const Deadline& deadline) {
  if (secret.empty()) {
    return absl::PermissionDeniedError(
        text("it needs the job's secret, and this process has none; ", "set ", kSecretVariable,
             " as on the store's host"));
  }
  FUNCOL_ASSIGN_OR_RETURN(std::string challenges, receive_bytes(kChallengeBytes, deadline));
  FUNCOL_ASSIGN_OR_RETURN(const std::string own_challenge, make_challenge());
  challenges += own_challenge;
  FUNCOL_ASSIGN_OR_RETURN(const std::string proof, make_proof(Prover::kClient, secret, challenges));
  FUNCOL_ASSIGN_OR_RETURN(const uint8_t verdict, ask<uint8_t>(own_challenge + proof, deadline));
  if (verdict != kSecretAccepted) {
    return absl::PermissionDeniedError(
        text("it has another secret than this process; set the same ", kSecretVariable,
             " on every host, and give each job its own port"));
  }
  FUNCOL_ASSIGN_OR_RETURN(const std::string given, receive_bytes(kProofBytes, deadline));
  FUNCOL_ASSIGN_OR_RETURN(const std::string due, make_proof(Prover::kServer, secret, challenges));
  if (same_proof(given, due)) return absl::OkStatus();
  return absl::PermissionDeniedError("it could not prove that it has the job's secret");
}

absl::Status ClientConnection::ping(const Deadline& deadline) {
  FUNCOL_ASSIGN_OR_RETURN(const uint32_t echo,
                          ask<uint32_t>(pack(Code::kPing, kPingNonce), deadline));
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
  return receive_bytes(size, deadline);
}

absl::StatusOr<std::string> ClientConnection::receive_bytes(size_t size, const Deadline& deadline) {
  std::string bytes(size, '\0');
  for (size_t filled = 0; filled < size;) {
    const ssize_t received = recv(socket_.get(), bytes.data() + filled, size - filled, 0);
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
  return bytes;
}

}  // namespace funcol::detail::store
