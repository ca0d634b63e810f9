#pragma once

#include <absl/status/statusor.h>
#include <poll.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/recent_keys.h"
#include "net/connection.h"
#include "net/credentials.h"
#include "net/libfabric.h"
#include "net/provider_sockets.h"

namespace funcol::detail::net {

// An address at which a rank takes connections, and the queues of libfabric that serve those
// connections. Nothing moves unless a thread calls `progress`. The endpoint outlives its
// connections, and one thread at a time uses them all.
class Endpoint {
 public:
  static absl::StatusOr<std::unique_ptr<Endpoint>> open(const Provider& provider,
                                                        Credentials credentials);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  const Provider& provider() const { return provider_; }
  const SocketAddress& address() const { return address_; }
  int rank() const { return credentials_.rank(); }

  // Each rank's address in turn, as from pack_address. Comes before any connection.
  void set_peers(std::string addresses);
  SocketAddress address_of(int rank) const;

  std::unique_ptr<Connection> dial(ConnectionKey key);
  // The connection that the peer dials, now or later.
  std::unique_ptr<Connection> expect(ConnectionKey key);
  // The connections that peers have dialed, and that nobody expects.
  std::vector<std::unique_ptr<Connection>> take_unexpected();
  // Closes the channel's connections that nobody expects, also those that are dialed soon.
  void retire(uint64_t channel);
  // Not OK while this process has no descriptor for a connection that is waiting.
  absl::Status shortage() const { return listening_ ? listening_->shortage() : absl::OkStatus(); }

  // Moves messages.
  void progress();
  // Also makes connections, and finds those that have closed. Costs a few more system calls.
  void progress_connections();

  // Adds the descriptors that become ready when there is more to do. Returns false if there is
  // something to do already. `listens` asks for connections that nobody expects too.
  bool prepare_to_wait(bool listens, std::vector<pollfd>& awaited);

 private:
  friend class Connection;

  Endpoint(Provider provider, Credentials credentials);
  absl::Status open_queues();
  absl::StatusOr<SocketAddress> listen();

  // These are for Connection.
  static void* context_for(uintptr_t id, bool receiving);
  static absl::StatusOr<SocketAddress> name_of(fid& object);
  uintptr_t add(Connection& connection);
  void remove(const Connection& connection);
  void stop_expecting(const Connection& connection);
  // A connection could not post a request, and is to try again.
  void note_backlog() { has_backlog_ = true; }
  void progress_every_socket();

  // Null if the connection has gone.
  Connection* find(void* context) const;
  void read_failed_completion();
  // Returns false if there was no event.
  bool read_event();
  void read_failed_event();
  void answer_request(Info request, std::string_view proof);
  bool prepare_queues_to_wait(std::vector<pollfd>& awaited);

  Provider provider_;
  Credentials credentials_;
  SocketAddress address_;
  std::string peer_addresses_;

  // In the order of opening.
  Info info_;
  Owned<fid_fabric> fabric_;
  Owned<fid_eq> events_;
  Owned<fid_domain> domain_;
  Owned<fid_cq> completions_;
  Owned<fid_pep> listener_;
  // Absent under RDMA.
  std::optional<ListeningSocket> listening_;
  // Present only under RDMA.
  std::optional<StagingPool> staging_;

  uintptr_t last_id_ = 0;
  std::unordered_map<uintptr_t, Connection*> connections_;
  std::map<ConnectionKey, Connection*> expected_;
  std::map<ConnectionKey, std::unique_ptr<Connection>> unexpected_;
  RecentKeys retired_{absl::Minutes(1)};
  bool has_backlog_ = false;
  // Some connection has changed since `prepare_to_wait`, and its owner may not have looked.
  bool changed_ = false;
};

}  // namespace funcol::detail::net
