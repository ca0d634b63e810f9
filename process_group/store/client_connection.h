#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "base/deadline.h"
#include "base/file_descriptor.h"
#include "base/status.h"
#include "store/protocol.h"

namespace funcol::detail::store {

struct Credentials {
  std::string secret;
  bool allow_open_server = false;
};

// A client's end of one connection, for one thread at a time.
class ClientConnection {
 public:
  explicit ClientConnection(FileDescriptor socket) : socket_(std::move(socket)) {}

  // Gives kFailedPrecondition if the server is not a store, and kPermissionDenied if client and
  // server do not have the same secret.
  absl::Status shake_hands(const Credentials& credentials, const Deadline& deadline);

  absl::Status send(std::string_view bytes, const Deadline& deadline);
  absl::StatusOr<std::string> receive_blob(const Deadline& deadline);

  template <std::integral Integer>
  absl::StatusOr<Integer> receive(const Deadline& deadline) {
    FUNCOL_ASSIGN_OR_RETURN(const std::string bytes, receive_bytes(sizeof(Integer), deadline));
    return unpack<Integer>(bytes);
  }

  // Sends a request whose reply is one integer.
  template <std::integral Integer>
  absl::StatusOr<Integer> ask(std::string_view request, const Deadline& deadline) {
    FUNCOL_RETURN_IF_ERROR(send(request, deadline));
    return receive<Integer>(deadline);
  }

  // Returns once the server has served every request sent before.
  absl::Status ping(const Deadline& deadline);

  bool is_open() const { return socket_.valid(); }
  void close() { socket_ = {}; }

 private:
  absl::Status prove_secret(const std::string& secret, const Deadline& deadline);
  absl::StatusOr<std::string> receive_bytes(size_t size, const Deadline& deadline);

  FileDescriptor socket_;
};

}  // namespace funcol::detail::store
