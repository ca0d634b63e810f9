#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>
#include <new>
#include <optional>
#include <set>
#include <thread>

#include "base/deadline.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/status.h"
#include "base/thread.h"
#include "funcol/process_group/store.h"
#include "store/request_parser.h"
#include "store/secret.h"
#include "store/service.h"
#include "store/socket_owners.h"

namespace funcol {
namespace detail::store {

// The tags of epoll's events. A client's tag is its id, which is never reused.
constexpr uint64_t kStopTag = 0;
constexpr uint64_t kListenerTag = 1;
constexpr ClientId kFirstClient = 2;

constexpr size_t kReadBytes = size_t{64} << 10;
constexpr absl::Duration kAcceptPause = absl::Milliseconds(50);
// A client is pending until it has sent VALIDATE, which a real client does as soon as it connects.
constexpr size_t kMostPending = 64;
// With a secret, a client is pending until it has proved the secret, which takes a round trip.
constexpr size_t kMostPendingWithSecret = 256;
constexpr absl::Duration kPendingLimit = absl::Seconds(5);
// So that a flood of connections cannot fill a disk.
constexpr int kMostWarnings = 100;

struct Client {
  FileDescriptor socket;
  // Present until the handshake is over.
  std::optional<HandshakeGate> gate;
  RequestParser parser;
  // Holds at most one read. Nothing more is read or served while `output` is stuck, which bounds
  // the memory of a client that sends requests and ignores the replies.
  std::string input;
  std::string output;
  size_t output_sent = 0;
  uint32_t events = EPOLLIN;
};

// A store listens beyond loopback only with a secret.
absl::StatusOr<Listeners> listen_as_store(std::string_view host, int port, bool has_secret) {
  const std::string endpoint = endpoint_text(host, port);
  FUNCOL_ASSIGN_OR_RETURN(std::vector<SocketAddress> addresses, resolve(host, port));
  const auto loopbacks = std::ranges::count_if(addresses, &SocketAddress::is_loopback);
  if (!has_secret && loopbacks < std::ssize(addresses)) return secret_needed(endpoint);
  // Debian maps a host's own name to 127.0.1.1, which hides the address that other hosts know.
  if (has_secret && loopbacks > 0 && !is_loopback_everywhere(host)) {
    FUNCOL_ASSIGN_OR_RETURN(const int family, socket_family());
    addresses.clear();
    for (const char* wildcard : {"0.0.0.0", "::"}) {
      FUNCOL_ASSIGN_OR_RETURN(const std::vector<SocketAddress> found, resolve(wildcard, port));
      if (family == AF_UNSPEC || family == found[0].storage.ss_family)
        addresses.push_back(found[0]);
    }
  }
  return listen_at(addresses, port, text("cannot serve the store on ", endpoint));
}

bool has_hung_up(const FileDescriptor& socket) {
  pollfd request{socket.get(), POLLRDHUP, 0};
  return poll(&request, 1, 0) != 0;
}

// receive_input and send_output return whether the client is still connected.
bool receive_input(Client& client) {
  std::array<char, kReadBytes> bytes;
  const ssize_t received = recv(client.socket.get(), bytes.data(), bytes.size(), 0);
  if (received < 0) return errno == EAGAIN || errno == EINTR;
  client.input.append(bytes.data(), received);
  return received > 0;
}

bool send_output(Client& client) {
  while (client.output_sent < client.output.size()) {
    const ssize_t sent = send(client.socket.get(), client.output.data() + client.output_sent,
                              client.output.size() - client.output_sent, MSG_NOSIGNAL);
    if (sent < 0) return errno == EAGAIN || errno == EINTR;
    client.output_sent += sent;
  }
  std::string().swap(client.output);
  client.output_sent = 0;
  return true;
}

// Moves bytes between the sockets and the Service, on a thread of its own.
class EventLoop {
 public:
  explicit EventLoop(std::vector<FileDescriptor> listeners)
      : listeners_(std::move(listeners)), service_([this](ClientId id, std::string_view bytes) {
          clients_.at(id).output.append(bytes);
          due_.insert(id);
        }) {}

  ~EventLoop() {
    if (thread_.joinable()) {
      eventfd_write(stop_.get(), 1);
      thread_.join();
    }
    // A forked child may hold copies of the sockets, which closing alone would leave open.
    for (const FileDescriptor& listener : listeners_) shutdown(listener.get(), SHUT_RDWR);
    for (const auto& [id, client] : clients_) shutdown(client.socket.get(), SHUT_RDWR);
  }

  absl::Status start(std::string_view job, std::string_view secret) {
    secret_ = secret;
    if (!job.empty()) {
      FUNCOL_RETURN_IF_ERROR(check_sizes(kJobKey, job));
      FUNCOL_RETURN_IF_ERROR(service_.set(text('/', kJobKey), std::string(job)));
    }
    FUNCOL_RETURN_IF_ERROR(open_owners());
    epoll_ = open_descriptor([] { return epoll_create1(EPOLL_CLOEXEC); });
    if (epoll_.valid()) stop_ = open_descriptor([] { return eventfd(0, EFD_CLOEXEC); });
    if (!stop_.valid() || !watch(EPOLL_CTL_ADD, stop_, EPOLLIN, kStopTag) ||
        !watch_listeners(EPOLL_CTL_ADD, EPOLLIN)) {
      return system_error("cannot start the store's server", errno);
    }
    FUNCOL_ASSIGN_OR_RETURN(thread_, start_background_thread("funcol-store", [this] { run(); }));
    return absl::OkStatus();
  }

 private:
  void run() {
    std::array<epoll_event, 64> events;
    while (true) {
      const int count = epoll_wait(epoll_.get(), events.data(), events.size(), wait_milliseconds());
      for (int index = 0; index < count; ++index) {
        if (events[index].data.u64 == kStopTag) return;
        handle_event(events[index].data.u64);
      }
      if (accept_again_ && accept_again_->passed()) {
        accept_again_.reset();
        watch_listeners(EPOLL_CTL_MOD, EPOLLIN);
      }
      while (pending_.size() > (secret_.empty() ? kMostPending : kMostPendingWithSecret) ||
             (!pending_.empty() && pending_.begin()->second.passed())) {
        drop_if_pending(pending_.begin()->first);
      }
    }
  }

  // Some sandboxes have no sock_diag, and then the owner of our own listener is unknown too.
  absl::Status open_owners() {
    absl::StatusOr<SocketOwners> owners = SocketOwners::open();
    if (absl::IsResourceExhausted(owners.status())) return owners.status();
    SocketAddress own;
    if (owners.ok() && getsockname(listeners_.front().get(), own.get(), &own.length) == 0 &&
        owners->of_listener(own) == user_) {
      owners_ = *std::move(owners);
    } else {
      warn("this system does not say who owns a socket, so other users are not refused");
    }
    return absl::OkStatus();
  }

  int wait_milliseconds() const {
    const int for_pending = pending_.empty() ? -1 : pending_.begin()->second.poll_milliseconds();
    // The pause is short beside kPendingLimit.
    return accept_again_ ? accept_again_->poll_milliseconds() : for_pending;
  }

  template <class... Parts>
  void warn(const Parts&... parts) {
    if (warnings_ == kMostWarnings) return;
    const bool last = ++warnings_ == kMostWarnings;
    log_store_warning(text(parts..., last ? " (no more warnings follow)" : ""));
  }

  bool watch(int operation, const FileDescriptor& descriptor, uint32_t events, uint64_t tag) const {
    epoll_event event{.events = events, .data = {.u64 = tag}};
    return epoll_ctl(epoll_.get(), operation, descriptor.get(), &event) == 0;
  }

  bool watch_listeners(int operation, uint32_t events) const {
    return std::ranges::all_of(listeners_, [&](const FileDescriptor& listener) {
      return watch(operation, listener, events, kListenerTag);
    });
  }

  void handle_event(uint64_t tag) {
    try {
      if (tag == kListenerTag) {
        for (const FileDescriptor& listener : listeners_) accept_client(listener);
      } else {
        due_.insert(tag);
      }
      while (!due_.empty()) {
        tag = due_.extract(due_.begin()).value();
        const auto found = clients_.find(tag);
        if (found != clients_.end() && !advance(tag, found->second)) drop(tag);
      }
    } catch (const std::bad_alloc&) {
      drop(tag);
    }
  }

  void accept_client(const FileDescriptor& listener) {
    absl::StatusOr<FileDescriptor> socket = accept_from(listener.get());
    if (!socket.ok()) {
      // Out of descriptors, say. The listener stays readable, so watching it would spin.
      watch_listeners(EPOLL_CTL_MOD, 0);
      accept_again_.emplace(kAcceptPause);
      return;
    }
    if (!socket->valid() || !admits(*socket)) return;
    absl::StatusOr<std::string> challenge = secret_.empty() ? "" : make_challenge();
    if (!accepts(challenge.status())) return;
    send_without_delay(socket->get());
    const ClientId id = next_client_++;
    pending_.emplace(id, kPendingLimit);
    Client& client = clients_[id];
    client.socket = *std::move(socket);
    client.gate.emplace(secret_, *std::move(challenge));
    if (!watch(EPOLL_CTL_ADD, client.socket, client.events, id)) drop(id);
  }

  // A process on another host has no user here, and is left to prove the secret.
  bool admits(const FileDescriptor& socket) {
    if (!owners_) return true;
    const std::optional<SocketEnds> ends = SocketEnds::of(socket.get());
    if (!ends) return false;
    const std::optional<uid_t> owner = owners_->of_connection(ends->peer, ends->own);
    if (owner && *owner != user_) warn("refused a process of user ", *owner);
    // A local client has no owner once it has hung up, though its requests can still be read.
    return owner ? *owner == user_ : !ends->on_one_host() && !has_hung_up(socket);
  }

  void drop_if_pending(ClientId id) {
    // The client's greeting may have come since the last events were taken.
    handle_event(id);
    if (pending_.contains(id)) drop(id);
  }

  // Does what can be done for a client without blocking, and returns whether to keep the client.
  bool advance(ClientId id, Client& client) {
    if (!send_output(client)) return false;
    if (client.output.empty() && client.input.empty() && !receive_input(client)) return false;
    if (!serve_input(id, client)) return false;
    due_.erase(id);
    const uint32_t events = client.output.empty() ? EPOLLIN : EPOLLOUT;
    return std::exchange(client.events, events) == events ||
           watch(EPOLL_CTL_MOD, client.socket, events, id);
  }

  bool serve_input(ClientId id, Client& client) {
    std::string_view input = client.input;
    if (client.gate) {
      const absl::StatusOr<bool> admitted = client.gate->advance(input, client.output);
      if (!send_output(client) || !accepts(admitted.status())) return false;
      if (*admitted) {
        client.gate.reset();
        pending_.erase(id);
      }
    }
    while (!client.gate && !input.empty() && client.output.empty()) {
      absl::StatusOr<std::optional<Request>> request = client.parser.parse(input);
      if (!accepts(request.status())) return false;
      if (!request->has_value()) break;
      if (!accepts(service_.serve(id, **std::move(request))) || !send_output(client)) return false;
    }
    client.input.erase(0, client.input.size() - input.size());
    return true;
  }

  bool accepts(const absl::Status& request) {
    if (!request.ok()) warn("dropped a client: ", request.message());
    return request.ok();
  }

  void drop(ClientId id) {
    pending_.erase(id);
    const auto client = clients_.extract(id);
    if (!client) return;
    watch(EPOLL_CTL_DEL, client.mapped().socket, 0, id);
    shutdown(client.mapped().socket.get(), SHUT_RDWR);
    service_.cancel_wait(id);
  }

  std::vector<FileDescriptor> listeners_;
  std::string secret_;
  FileDescriptor epoll_;
  FileDescriptor stop_;
  const uid_t user_ = geteuid();
  std::optional<SocketOwners> owners_;
  int warnings_ = 0;
  std::optional<Deadline> accept_again_;
  ClientId next_client_ = kFirstClient;
  std::map<ClientId, Client> clients_;
  // Clients that have not finished the handshake, oldest first.
  std::map<ClientId, Deadline> pending_;
  // Clients with an event, or with a reply that another client's request gave them.
  std::set<ClientId> due_;
  Service service_;
  std::thread thread_;
};

}  // namespace detail::store

class TcpStoreServer::State {
 public:
  int port;
  std::shared_ptr<detail::store::EventLoop> loop;
};

absl::StatusOr<TcpStoreServer> TcpStoreServer::listen(const TcpStoreServerOptions& options) {
  FUNCOL_ASSIGN_OR_RETURN(
      detail::Listeners listeners,
      detail::store::listen_as_store(options.host, options.port, !options.secret.empty()));
  const auto loop =
      detail::make_leaked_on_fork<detail::store::EventLoop>(std::move(listeners.sockets));
  FUNCOL_RETURN_IF_ERROR(loop->start(options.job, options.secret));
  return TcpStoreServer(std::make_unique<State>(State{listeners.port, loop}));
}

TcpStoreServer::TcpStoreServer(std::unique_ptr<State> state) : state_(std::move(state)) {}
TcpStoreServer::TcpStoreServer(TcpStoreServer&&) noexcept = default;
TcpStoreServer& TcpStoreServer::operator=(TcpStoreServer&&) noexcept = default;
TcpStoreServer::~TcpStoreServer() = default;

int TcpStoreServer::port() const { return state_ ? state_->port : 0; }

}  // namespace funcol
