#include "store/tcp_client.h"

#include <absl/time/clock.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <optional>
#include <vector>

#include "base/checks.h"
#include "base/deadline.h"
#include "base/fork.h"
#include "base/socket.h"
#include "base/status.h"
#include "funcol/process_group/store.h"
#include "store/client_connection.h"
#include "store/protocol.h"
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

std::string key_request(Code code, std::string_view key) {
  std::string request = pack(code);
  if (code == Code::kCheck || code == Code::kWait) request += pack(uint64_t{1});
  // PyTorch's client puts "/" before every key, so both clients see the same keys.
  put_blob(request, std::string("/").append(key));
  return request;
}

// Where the owner cannot be found out, a TcpStoreServer still makes its own check.
absl::Status check_server_user(const FileDescriptor& socket) {
  const std::optional<SocketEnds> ends = SocketEnds::of(socket.get());
  if (!ends || !ends->on_one_host()) return absl::OkStatus();
  const absl::StatusOr<SocketOwners> owners = SocketOwners::open();
  const std::optional<uid_t> owner = owners.ok() ? owners->of_listener(ends->peer) : std::nullopt;
  if (!owner || *owner == geteuid()) return absl::OkStatus();
  return absl::PermissionDeniedError(text("the port belongs to user ", *owner,
                                          ", and this process to user ", geteuid(),
                                          "; choose another port"));
}

// Tries again after a hang-up, since a busy server drops the oldest clients that are in handshake.
absl::StatusOr<ClientConnection> open_connection(const SocketAddress& address,
                                                 const Credentials& credentials,
                                                 const Deadline& connect_deadline,
                                                 const Deadline& reply_deadline) {
  for (int attempt = 1;; ++attempt) {
    FUNCOL_ASSIGN_OR_RETURN(FileDescriptor socket, connect_to(address, connect_deadline));
    FUNCOL_RETURN_IF_ERROR(check_server_user(socket));
    ClientConnection connection(std::move(socket));
    const absl::Status greeted = connection.shake_hands(credentials, reply_deadline);
    if (greeted.ok()) return connection;
    if (!absl::IsUnavailable(greeted) || attempt == kHandshakeAttempts) return greeted;
  }
}

// A connection carries one call at a time, so each call borrows an idle connection or opens
// another.
class TcpClient final : public Store {
 public:
  TcpClient(std::string endpoint, const SocketAddress& address, Credentials credentials,
            absl::Duration reply_timeout, ClientConnection connection)
      : endpoint_(std::move(endpoint)),
        address_(address),
        credentials_(std::move(credentials)),
        reply_timeout_(reply_timeout) {
    idle_.push_back(std::move(connection));
  }

  bool inherited() const { return fork_guard_.inherited(); }
  absl::Status why_lost() {
    const std::lock_guard lock(mutex_);
    return loss_;
  }

  absl::Status set(std::string_view key, std::string_view value) override {
    return write(key, value, true);
  }

  absl::Status write(std::string_view key, std::string_view value, bool acknowledged) {
    FUNCOL_RETURN_IF_ERROR(check_sizes(key, value));
    std::string request = key_request(Code::kSet, key);
    put_blob(request, value);
    return with_connection([&](ClientConnection& connection) {
      const Deadline deadline(reply_timeout_);
      FUNCOL_RETURN_IF_ERROR(connection.send(request, deadline));
      // SET has no reply of its own.
      return acknowledged ? connection.ping(deadline) : absl::OkStatus();
    });
  }

  absl::StatusOr<std::string> get(std::string_view key, absl::Duration timeout) override {
    FUNCOL_RETURN_IF_ERROR(check_sizes(key));
    const Deadline deadline(timeout);
    std::optional<std::string> value;
    FUNCOL_RETURN_IF_ERROR(with_connection([&](ClientConnection& connection) -> absl::Status {
      do {
        FUNCOL_ASSIGN_OR_RETURN(const bool arrived, wait_for_key(connection, key, deadline));
        if (!arrived) break;
        FUNCOL_ASSIGN_OR_RETURN(value, read_value(connection, key));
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
    FUNCOL_RETURN_IF_ERROR(with_connection([&](ClientConnection& connection) -> absl::Status {
      FUNCOL_ASSIGN_OR_RETURN(answer, connection.ask<int64_t>(request, Deadline(reply_timeout_)));
      return absl::OkStatus();
    }));
    return answer;
  }

  absl::StatusOr<bool> wait_for_key(ClientConnection& connection, std::string_view key,
                                    const Deadline& deadline) const {
    FUNCOL_RETURN_IF_ERROR(
        connection.send(key_request(Code::kWait, key), Deadline(reply_timeout_)));
    const absl::Status answered = connection.receive<uint8_t>(deadline).status();
    if (answered.ok()) return true;
    if (!absl::IsDeadlineExceeded(answered)) return answered;

    const absl::StatusOr<bool> arrived = cancel_wait(connection);
    if (!absl::IsDeadlineExceeded(arrived.status())) return arrived;
    connection.close();  // The reply may still come, and would be taken for the next call's.
    return false;
  }

  // Returns whether the key arrived before the server saw the cancellation.
  absl::StatusOr<bool> cancel_wait(ClientConnection& connection) const {
    const Deadline deadline(std::min(reply_timeout_, kCancelLimit));
    FUNCOL_ASSIGN_OR_RETURN(const uint8_t first,
                            connection.ask<uint8_t>(pack(Code::kCancelWait), deadline));
    if (first == kWaitCancelled) return false;
    FUNCOL_RETURN_IF_ERROR(connection.receive<uint8_t>(deadline).status());
    return true;
  }

  // Empty if the key has been erased since the wait, which GET reports as an empty value.
  absl::StatusOr<std::optional<std::string>> read_value(ClientConnection& connection,
                                                        std::string_view key) const {
    const Deadline deadline(reply_timeout_);
    FUNCOL_RETURN_IF_ERROR(connection.send(key_request(Code::kGet, key), deadline));
    FUNCOL_ASSIGN_OR_RETURN(std::string value, connection.receive_blob(deadline));
    if (value.empty()) {
      FUNCOL_ASSIGN_OR_RETURN(const uint8_t presence,
                              connection.ask<uint8_t>(key_request(Code::kCheck, key), deadline));
      if (presence != kKeysPresent) return std::optional<std::string>();
    }
    return std::optional(std::move(value));
  }

  absl::Status with_connection(absl::FunctionRef<absl::Status(ClientConnection&)> call) {
    if (inherited()) return absl::FailedPreconditionError("a store cannot be used after fork");
    FUNCOL_ASSIGN_OR_RETURN(ClientConnection connection, borrow_connection());
    if (const absl::Status status = call(connection); !status.ok()) return lose_store(status);
    const std::lock_guard lock(mutex_);
    if (connection.is_open() && idle_.size() < kMaxIdleConnections) {
      idle_.push_back(std::move(connection));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<ClientConnection> borrow_connection() {
    {
      const std::lock_guard lock(mutex_);
      if (!loss_.ok()) return report_loss();
      if (!idle_.empty()) {
        ClientConnection connection = std::move(idle_.back());
        idle_.pop_back();
        return connection;
      }
    }
    const Deadline deadline(reply_timeout_);
    absl::StatusOr<ClientConnection> opened =
        open_connection(address_, credentials_, deadline, deadline);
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
    return absl::UnavailableError(text("lost the store at ", endpoint_, ": ", loss_.message()));
  }

  const ForkGuard fork_guard_;
  const std::string endpoint_;
  const SocketAddress address_;
  const Credentials credentials_;
  const absl::Duration reply_timeout_;

  std::mutex mutex_;
  std::vector<ClientConnection> idle_;
  absl::Status loss_;
};

bool may_succeed_later(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsNotFound(status) ||
         absl::IsDeadlineExceeded(status);
}

// In a forked child the client is leaked, since another thread may have been changing it.
void delete_unless_inherited(TcpClient* client) {
  if (!client->inherited()) delete client;
}

absl::StatusOr<std::shared_ptr<Store>> try_each_address(std::string_view host, int port,
                                                        const TcpStoreOptions& options,
                                                        const Deadline& deadline) {
  if (port == 0) return invalid("port 0 names no server");
  const Credentials credentials{std::string(options.secret), options.allow_open_server};
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<SocketAddress> addresses, resolve(host, port));
  absl::Status failure = absl::UnavailableError("the host has no address");
  for (const SocketAddress& address : addresses) {
    const Deadline attempt(std::min(
        {deadline.remaining(), kConnectAttemptLimit, options.timeout / std::ssize(addresses)}));
    absl::StatusOr<ClientConnection> connection =
        open_connection(address, credentials, attempt, deadline);
    if (connection.ok()) {
      return std::shared_ptr<Store>(new TcpClient(endpoint_text(host, port), address, credentials,
                                                  options.timeout, *std::move(connection)),
                                    delete_unless_inherited);
    }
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
  return client == nullptr || client->inherited() ? absl::OkStatus() : client->why_lost();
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
