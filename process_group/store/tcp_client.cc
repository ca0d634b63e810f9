#include "store/tcp_client.h"

#include <absl/time/clock.h>
#include <unistd.h>

#include <algorithm>
#include <concepts>
#include <mutex>
#include <optional>
#include <vector>

#include "base/checks.h"
#include "base/deadline.h"
#include "base/fork.h"
#include "base/socket.h"
#include "base/status.h"
#include "funcol/process_group/store.h"
#include "store/protocol.h"
#include "store/secret.h"
#include "store/socket_owners.h"

namespace funcol {
namespace detail::store {
namespace {

constexpr size_t kMaxIdleConnections = 2;
constexpr int kHandshakeAttempts = 4;
constexpr absl::Duration kFirstRetryPause = absl::Milliseconds(2);
constexpr absl::Duration kLongestRetryPause = absl::Milliseconds(200);
// So that an address that drops packets leaves time for a name's other addresses.
constexpr absl::Duration kConnectAttemptLimit = absl::Seconds(4);
// How far a stalled server can make `get` overrun its timeout.
constexpr absl::Duration kCancelLimit = absl::Seconds(2);
constexpr uint32_t kPingNonce = 0x66756E63;

// What a client knows of its server.
struct ServerInfo {
  std::string endpoint;
  SocketAddress address;
  std::string secret;
  bool allow_open_server;
  absl::Duration reply_timeout;
  // PyTorch 2.4's server has no PING, and hangs up on a client that sends one.
  bool has_ping = true;
};

absl::Status not_a_store() {
  return absl::FailedPreconditionError("the reply does not follow the store's protocol");
}

std::string key_request(Code code, std::string_view key) {
  std::string request = pack(code);
  if (code == Code::kCheck || code == Code::kWait) request += pack(uint64_t{1});
  // PyTorch's client puts "/" before every key, so both clients see the same keys.
  return request + pack_blob(std::string("/").append(key));
}

// Sends a request, and reads the integer with which the reply begins.
template <std::integral Integer>
absl::StatusOr<Integer> ask(int socket, std::string_view request, const Deadline& deadline) {
  FUNCOL_RETURN_IF_ERROR(send_bytes(socket, request, deadline));
  FUNCOL_ASSIGN_OR_RETURN(const std::string reply,
                          receive_bytes(socket, sizeof(Integer), deadline));
  return unpack<Integer>(reply);
}

// Sends a request that has no reply, and after it one that has, which shows that both were served.
// Gives the answer to PING, or kPingNonce from a server that has no PING.
absl::StatusOr<uint32_t> ask_for_echo(int socket, const std::string& request,
                                      const ServerInfo& server, const Deadline& deadline) {
  if (server.has_ping)
    return ask<uint32_t>(socket, request + pack(Code::kPing, kPingNonce), deadline);
  FUNCOL_ASSIGN_OR_RETURN(
      const uint8_t presence,
      ask<uint8_t>(socket, request + key_request(Code::kCheck, kJobKey), deadline));
  if (presence != kKeysPresent && presence != kKeysMissing) return not_a_store();
  return kPingNonce;
}

// Where the owner cannot be found out, a TcpStoreServer still makes its own check.
absl::Status check_server_user(const SocketAddress& address) {
  const absl::StatusOr<SocketOwners> owners = SocketOwners::open();
  const std::optional<uid_t> owner = owners.ok() ? owners->of_listener(address) : std::nullopt;
  if (!owner || *owner == geteuid()) return absl::OkStatus();
  return absl::PermissionDeniedError(text("the port belongs to user ", *owner,
                                          ", and this process to user ", geteuid(),
                                          "; choose another port"));
}

absl::Status prove_secret(int socket, const std::string& secret, const Deadline& deadline) {
  if (secret.empty()) {
    return absl::PermissionDeniedError(
        text("it needs the job's secret, and this process has none; set ", kSecretVariable,
             " as on the store's host"));
  }
  FUNCOL_ASSIGN_OR_RETURN(std::string challenges, receive_bytes(socket, kChallengeBytes, deadline));
  FUNCOL_ASSIGN_OR_RETURN(const std::string own_challenge, make_challenge());
  challenges += own_challenge;
  FUNCOL_ASSIGN_OR_RETURN(const std::string proof, make_proof(Prover::kClient, secret, challenges));
  FUNCOL_ASSIGN_OR_RETURN(const uint8_t verdict,
                          ask<uint8_t>(socket, own_challenge + proof, deadline));
  if (verdict != kSecretAccepted) {
    return absl::PermissionDeniedError(
        text("it has another secret than this process; set the same ", kSecretVariable,
             " on every host, and give each job its own port"));
  }
  FUNCOL_ASSIGN_OR_RETURN(const std::string given, receive_bytes(socket, kProofBytes, deadline));
  FUNCOL_ASSIGN_OR_RETURN(const std::string due, make_proof(Prover::kServer, secret, challenges));
  if (same_proof(given, due)) return absl::OkStatus();
  return absl::PermissionDeniedError("it could not prove that it has the job's secret");
}

// Gives kFailedPrecondition if the server is not a store, and kPermissionDenied if the server is
// another user's, or if client and server do not have the same secret.
absl::Status shake_hands(int socket, const ServerInfo& server, const Deadline& deadline) {
  const std::optional<SocketEnds> ends = SocketEnds::of(socket);
  const bool on_this_host = ends && ends->on_one_host();
  if (on_this_host) FUNCOL_RETURN_IF_ERROR(check_server_user(ends->peer));
  const std::string greeting = pack(Code::kValidate, kValidateMagic);
  FUNCOL_ASSIGN_OR_RETURN(const uint32_t echo, ask_for_echo(socket, greeting, server, deadline));
  if (echo == kSecretWanted) return prove_secret(socket, server.secret, deadline);
  if (echo != kPingNonce) return not_a_store();
  // A server on this host needs no secret, since the kernel has said which user runs it.
  if (server.secret.empty() || server.allow_open_server || on_this_host) return absl::OkStatus();
  return absl::PermissionDeniedError(
      text("it has no secret, so it is not the store of a job with ", kSecretVariable));
}

// Tries again after a hang-up, since a busy server drops the oldest clients that are in handshake.
absl::StatusOr<FileDescriptor> open_connection(const ServerInfo& server,
                                               const Deadline& connect_deadline,
                                               const Deadline& reply_deadline) {
  for (int attempt = 1;; ++attempt) {
    FUNCOL_ASSIGN_OR_RETURN(FileDescriptor socket, connect_to(server.address, connect_deadline));
    const absl::Status greeted = shake_hands(socket.get(), server, reply_deadline);
    if (greeted.ok()) return socket;
    if (!absl::IsUnavailable(greeted) || attempt == kHandshakeAttempts) return greeted;
  }
}

// Opens a client's first connection, and finds out whether the server has PING. A busy server that
// has a secret hangs up on both greetings, and the caller then tries again.
absl::StatusOr<FileDescriptor> open_first_connection(ServerInfo& server,
                                                     const Deadline& connect_deadline,
                                                     const Deadline& reply_deadline) {
  for (server.has_ping = true;; server.has_ping = false) {
    FUNCOL_ASSIGN_OR_RETURN(FileDescriptor socket, connect_to(server.address, connect_deadline));
    const absl::Status greeted = shake_hands(socket.get(), server, reply_deadline);
    if (greeted.ok()) return socket;
    if (!absl::IsUnavailable(greeted) || !server.has_ping) return greeted;
  }
}

// A connection carries one call at a time, so each call borrows an idle connection or opens
// another.
class TcpClient final : public Store {
 public:
  TcpClient(ServerInfo server, FileDescriptor connection) : server_(std::move(server)) {
    idle_.push_back(std::move(connection));
  }

  absl::Status why_lost() {
    if (fork_guard_.inherited()) return absl::OkStatus();
    const std::lock_guard lock(mutex_);
    return loss_;
  }

  absl::Status set(std::string_view key, std::string_view value) override {
    return write(key, value, true);
  }

  absl::Status write(std::string_view key, std::string_view value, bool acknowledged) {
    FUNCOL_RETURN_IF_ERROR(check_sizes(key, value));
    const std::string request = key_request(Code::kSet, key) + pack_blob(value);
    return with_connection([&](FileDescriptor& connection) -> absl::Status {
      const Deadline deadline(server_.reply_timeout);
      if (!acknowledged) return send_bytes(connection.get(), request, deadline);
      FUNCOL_ASSIGN_OR_RETURN(const uint32_t echo,
                              ask_for_echo(connection.get(), request, server_, deadline));
      return echo == kPingNonce ? absl::OkStatus() : not_a_store();
    });
  }

  absl::StatusOr<std::string> get(std::string_view key, absl::Duration timeout) override {
    FUNCOL_RETURN_IF_ERROR(check_sizes(key));
    const Deadline deadline(timeout);
    std::optional<std::string> value;
    FUNCOL_RETURN_IF_ERROR(with_connection([&](FileDescriptor& connection) -> absl::Status {
      do {
        FUNCOL_ASSIGN_OR_RETURN(const bool arrived, wait_for_key(connection, key, deadline));
        if (!arrived) break;
        FUNCOL_ASSIGN_OR_RETURN(value, read_value(connection.get(), key));
      } while (!value && !deadline.passed());
      return absl::OkStatus();
    }));
    if (!value) return key_timed_out(key, timeout);
    return *std::move(value);
  }

  absl::StatusOr<int64_t> add(std::string_view key, int64_t amount) override {
    FUNCOL_RETURN_IF_ERROR(check_sizes(key));
    return ask_for_integer(key_request(Code::kAdd, key) + pack(amount));
  }

  absl::StatusOr<bool> erase(std::string_view key) override {
    FUNCOL_RETURN_IF_ERROR(check_sizes(key));
    FUNCOL_ASSIGN_OR_RETURN(const int64_t erased, ask_for_integer(key_request(Code::kDelete, key)));
    return erased != 0;
  }

 private:
  absl::StatusOr<int64_t> ask_for_integer(const std::string& request) {
    int64_t answer = 0;
    FUNCOL_RETURN_IF_ERROR(with_connection([&](FileDescriptor& connection) -> absl::Status {
      FUNCOL_ASSIGN_OR_RETURN(
          answer, ask<int64_t>(connection.get(), request, Deadline(server_.reply_timeout)));
      return absl::OkStatus();
    }));
    return answer;
  }

  absl::StatusOr<bool> wait_for_key(FileDescriptor& connection, std::string_view key,
                                    const Deadline& deadline) const {
    FUNCOL_RETURN_IF_ERROR(send_bytes(connection.get(), key_request(Code::kWait, key),
                                      Deadline(server_.reply_timeout)));
    const absl::Status answered = receive_bytes(connection.get(), 1, deadline).status();
    if (answered.ok()) return true;
    if (!absl::IsDeadlineExceeded(answered)) return answered;

    const absl::StatusOr<bool> arrived = cancel_wait(connection.get());
    if (!absl::IsDeadlineExceeded(arrived.status())) return arrived;
    connection = {};  // The reply may still come, and would be taken for the next call's.
    return false;
  }

  // Returns whether the key arrived before the server saw the cancellation.
  absl::StatusOr<bool> cancel_wait(int socket) const {
    const Deadline deadline(std::min(server_.reply_timeout, kCancelLimit));
    FUNCOL_ASSIGN_OR_RETURN(const uint8_t first,
                            ask<uint8_t>(socket, pack(Code::kCancelWait), deadline));
    if (first == kWaitCancelled) return false;
    FUNCOL_RETURN_IF_ERROR(receive_bytes(socket, 1, deadline).status());
    return true;
  }

  // Empty if the key has been erased since the wait, which GET reports as an empty value.
  absl::StatusOr<std::optional<std::string>> read_value(int socket, std::string_view key) const {
    const Deadline deadline(server_.reply_timeout);
    FUNCOL_ASSIGN_OR_RETURN(const uint64_t size,
                            ask<uint64_t>(socket, key_request(Code::kGet, key), deadline));
    if (size > kMaxValueBytes) return not_a_store();
    if (size > 0) return receive_bytes(socket, size, deadline);
    FUNCOL_ASSIGN_OR_RETURN(const uint8_t presence,
                            ask<uint8_t>(socket, key_request(Code::kCheck, key), deadline));
    return presence == kKeysPresent ? std::optional<std::string>("") : std::nullopt;
  }

  absl::Status with_connection(absl::FunctionRef<absl::Status(FileDescriptor&)> call) {
    if (fork_guard_.inherited()) {
      return absl::FailedPreconditionError("a store cannot be used after fork");
    }
    FUNCOL_ASSIGN_OR_RETURN(FileDescriptor connection, borrow_connection());
    if (const absl::Status status = call(connection); !status.ok()) return lose_store(status);
    const std::lock_guard lock(mutex_);
    if (connection.valid() && idle_.size() < kMaxIdleConnections) {
      idle_.push_back(std::move(connection));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<FileDescriptor> borrow_connection() {
    {
      const std::lock_guard lock(mutex_);
      if (!loss_.ok()) return report_loss();
      if (!idle_.empty()) {
        FileDescriptor connection = std::move(idle_.back());
        idle_.pop_back();
        return connection;
      }
    }
    const Deadline deadline(server_.reply_timeout);
    absl::StatusOr<FileDescriptor> opened = open_connection(server_, deadline, deadline);
    if (opened.ok() || absl::IsResourceExhausted(opened.status())) return opened;
    return lose_store(opened.status());
  }

  // The loss is permanent: whatever answers on that port later may be another job's store.
  absl::Status lose_store(const absl::Status& cause) {
    const std::lock_guard lock(mutex_);
    loss_.Update(cause);
    return report_loss();
  }
  absl::Status report_loss() const {
    return absl::UnavailableError(
        text("lost the store at ", server_.endpoint, ": ", loss_.message()));
  }

  const ForkGuard fork_guard_;
  const ServerInfo server_;

  std::mutex mutex_;
  std::vector<FileDescriptor> idle_;
  absl::Status loss_;
};

bool may_succeed_later(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsNotFound(status) ||
         absl::IsDeadlineExceeded(status);
}

absl::StatusOr<std::shared_ptr<Store>> try_each_address(std::string_view host, int port,
                                                        const TcpStoreOptions& options,
                                                        const Deadline& deadline) {
  if (port == 0) return invalid("port 0 names no server");
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<SocketAddress> addresses, resolve(host, port));
  absl::Status failure = absl::UnavailableError("the host has no address");
  for (const SocketAddress& address : addresses) {
    const Deadline attempt(std::min(
        {deadline.remaining(), kConnectAttemptLimit, options.timeout / std::ssize(addresses)}));
    ServerInfo server{endpoint_text(host, port), address, std::string(options.secret),
                      options.allow_open_server, options.timeout};
    absl::StatusOr<FileDescriptor> connection = open_first_connection(server, attempt, deadline);
    if (connection.ok()) return make_leaked_on_fork<TcpClient>(server, *std::move(connection));
    if (may_succeed_later(failure)) failure = connection.status();
  }
  return failure;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Store>> connect_with_retries(std::string_view host,
                                                            FindPort find_port,
                                                            const TcpStoreOptions& options) {
  const absl::Duration timeout = options.timeout;
  FUNCOL_RETURN_IF_ERROR(check_timeout(timeout));
  const Deadline deadline(timeout);
  for (absl::Duration pause = kFirstRetryPause;; pause = std::min(pause * 2, kLongestRetryPause)) {
    const absl::StatusOr<int> port = find_port(deadline);
    absl::StatusOr<std::shared_ptr<Store>> client =
        port.ok() ? try_each_address(host, *port, options, deadline) : port.status();
    if (!may_succeed_later(client.status())) return client;
    absl::SleepFor(std::min(pause, deadline.remaining()));
    if (deadline.passed()) {
      return absl::DeadlineExceededError(
          text("no answer within ", timeout, " (", client.status().message(), ")"));
    }
  }
}

absl::Status set_without_waiting(Store& store, std::string_view key, std::string_view value) {
  auto* client = dynamic_cast<TcpClient*>(&store);
  return client != nullptr ? client->write(key, value, false) : store.set(key, value);
}

absl::Status why_lost(Store* store) {
  auto* client = dynamic_cast<TcpClient*>(store);
  return client == nullptr ? absl::OkStatus() : client->why_lost();
}

}  // namespace detail::store

absl::StatusOr<std::shared_ptr<Store>> connect_tcp_store(std::string_view host, int port,
                                                         const TcpStoreOptions& options) {
  absl::StatusOr<std::shared_ptr<Store>> client = detail::store::connect_with_retries(
      host, [port](const detail::Deadline& /*deadline*/) -> absl::StatusOr<int> { return port; },
      options);
  if (client.ok()) return client;
  return detail::with_context(client.status(), detail::text("cannot reach the store at ",
                                                            detail::endpoint_text(host, port)));
}

}  // namespace funcol
