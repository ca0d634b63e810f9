#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace funcol {

// A key-value store through which ranks find each other. Any thread may call it. A store that has
// gone away gives kUnavailable.
class Store {
 public:
  virtual ~Store() = default;

  // Returns once the store holds the value.
  virtual absl::Status set(std::string_view key, std::string_view value) = 0;
  // Waits for the key to exist; kDeadlineExceeded after `timeout`, which leaves the store usable.
  virtual absl::StatusOr<std::string> get(std::string_view key, absl::Duration timeout) = 0;
  // Adds to a counter that starts at 0 and is kept as decimal text, and returns the total.
  virtual absl::StatusOr<int64_t> add(std::string_view key, int64_t amount) = 0;
  // Returns whether the key existed.
  virtual absl::StatusOr<bool> erase(std::string_view key) = 0;
};

// A store for ranks that are threads of this process.
std::shared_ptr<Store> make_memory_store();

struct TcpStoreOptions {
  // Bounds connecting, which is retried since the server may start or get its name later, and then
  // each reply.
  absl::Duration timeout = absl::Minutes(5);
  // The server's secret, if it has one. The secret is never sent.
  std::string_view secret = {};
  // Whether a client with a secret will use a server on another host that has none, as PyTorch's.
  bool allow_open_server = false;
};

// A client of a TcpStoreServer or of PyTorch's TCPStore, such as the one in torchrun's agent. Gives
// kPermissionDenied if the two have different secrets, or if the server is on this host and another
// user's.
absl::StatusOr<std::shared_ptr<Store>> connect_tcp_store(std::string_view host, int port,
                                                         const TcpStoreOptions& options = {});

struct TcpStoreServerOptions {
  // A name or an IPv4 or IPv6 address. The server listens on nothing else, with one exception. A
  // host's own name often means loopback there and nowhere else, so a server with a secret takes
  // such a name, other than "localhost", to mean every address.
  std::string_view host = "127.0.0.1";
  // 0 takes a free port.
  int port = 0;
  // Unless empty, the value that the key "funcol/job" has from the start. Launchers set it, and
  // `init` then refuses the store if its own job has another name.
  std::string_view job = {};
  // Unless empty, only clients with the same secret are served, which PyTorch's cannot be. Any
  // address other than loopback needs one. Traffic is not encrypted.
  std::string_view secret = {};
};

// Serves PyTorch's TCPStore protocol from a thread of its own, until it is destroyed. It refuses
// the other users of this host.
class TcpStoreServer {
 public:
  // Fails at once, with the port's number, if the port is taken, and with kNotFound if the host's
  // name does not resolve.
  static absl::StatusOr<TcpStoreServer> listen(const TcpStoreServerOptions& options = {});

  TcpStoreServer(TcpStoreServer&&) noexcept;
  TcpStoreServer& operator=(TcpStoreServer&&) noexcept;
  ~TcpStoreServer();

  // The port that the server listens on, also if the choice was left to the system.
  int port() const;

 private:
  class State;
  explicit TcpStoreServer(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace funcol
