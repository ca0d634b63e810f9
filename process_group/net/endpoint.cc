#include "net/endpoint.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/status.h"
#include "net/addresses.h"

namespace funcol::detail::net {
namespace {

// The provider's own descriptors, its listener, and one to list them with.
constexpr int kDescriptorsToOpen = 12;
// The TCP provider serves at least this many ready sockets in one step.
constexpr size_t kSocketsInStep = 64;
// A device's queue cannot grow. This is enough for 8,192 busy connections.
constexpr size_t kRdmaCompletions = 65'536;
// So that a flood of connections does not keep the caller.
constexpr int kMostEventsAtOnce = 64;
// The most that any provider carries with a request or an answer.
constexpr size_t kMostConnectionData = 256;
// The reasons for rejecting a request. With none, nothing listens at the port.
constexpr std::string_view kWrongProof = "wrong proof";
constexpr std::string_view kTryAgain = "try again";

bool is_receive(void* context) { return (std::bit_cast<uintptr_t>(context) & 1) != 0; }

absl::Status closed_by_peer() { return absl::UnavailableError("the other end closed it"); }

}  // namespace

Endpoint::Endpoint(Provider provider, Credentials credentials)
    : provider_(std::move(provider)), credentials_(std::move(credentials)) {}

Endpoint::~Endpoint() { unexpected_.clear(); }

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::open(const Provider& provider,
                                                         Credentials credentials) {
  // The providers hide this cause behind other errors.
  FUNCOL_RETURN_IF_ERROR(check_free_descriptors(kDescriptorsToOpen, "cannot open an endpoint"));
  std::unique_ptr<Endpoint> endpoint(new Endpoint(provider, std::move(credentials)));
  FUNCOL_ASSIGN_OR_RETURN(endpoint->info_, describe_endpoint(provider));
  FUNCOL_RETURN_IF_ERROR(open_with_close_on_exec([&] { return endpoint->open_queues(); }));
  if (provider.rdma) {
    endpoint->staging_.emplace(*endpoint->domain_);
    FUNCOL_RETURN_IF_ERROR(endpoint->listen().status());
  } else {
    FUNCOL_ASSIGN_OR_RETURN(const int socket,
                            open_provider_socket([&] { return endpoint->listen(); }));
    endpoint->listening_.emplace(socket, endpoint->address_);
  }
  return endpoint;
}

absl::Status Endpoint::open_queues() {
  // Under TCP, threads sleep on the sockets. The provider's wait objects cost time on each message,
  // and in version 1.17 stay ready for good after the first.
  const fi_wait_obj wait = provider_.rdma ? FI_WAIT_FD : FI_WAIT_NONE;
  fi_eq_attr events{};
  events.wait_obj = wait;
  fi_cq_attr completions{};
  completions.format = FI_CQ_FORMAT_MSG;
  completions.wait_obj = wait;
  if (provider_.rdma) completions.size = kRdmaCompletions;
  FUNCOL_ASSIGN_OR_RETURN(fabric_, open_fabric(*info_));
  FUNCOL_RETURN_IF_ERROR(open_into(events_, "fi_eq_open", [&](fid_eq** opened) {
    return fi_eq_open(fabric_.get(), &events, opened, nullptr);
  }));
  FUNCOL_RETURN_IF_ERROR(open_into(domain_, "fi_domain", [&](fid_domain** opened) {
    return fi_domain(fabric_.get(), info_.get(), opened, nullptr);
  }));
  return open_into(completions_, "fi_cq_open", [&](fid_cq** opened) {
    return fi_cq_open(domain_.get(), &completions, opened, nullptr);
  });
}

absl::StatusOr<SocketAddress> Endpoint::listen() {
  FUNCOL_RETURN_IF_ERROR(open_into(listener_, "fi_passive_ep", [&](fid_pep** opened) {
    return fi_passive_ep(fabric_.get(), info_.get(), opened, nullptr);
  }));
  FUNCOL_RETURN_IF_ERROR(
      check_fabric("fi_pep_bind", fi_pep_bind(listener_.get(), &events_->fid, 0)));
  FUNCOL_RETURN_IF_ERROR(check_fabric("fi_listen", fi_listen(listener_.get())));
  FUNCOL_ASSIGN_OR_RETURN(address_, name_of(listener_->fid));
  return address_;
}

absl::StatusOr<SocketAddress> Endpoint::name_of(fid& object) {
  SocketAddress address;
  size_t length = address.length;
  FUNCOL_RETURN_IF_ERROR(check_fabric("fi_getname", fi_getname(&object, address.get(), &length)));
  address.length = static_cast<socklen_t>(length);
  return address;
}

void Endpoint::set_peers(std::string addresses) { peer_addresses_ = std::move(addresses); }

SocketAddress Endpoint::address_of(int rank) const {
  const size_t bytes = pack_address(address_).size();
  return unpack_address(std::string_view(peer_addresses_).substr(rank * bytes, bytes));
}

std::unique_ptr<Connection> Endpoint::dial(ConnectionKey key) {
  auto connection = std::make_unique<Connection>(*this, key);
  connection->dial();
  return connection;
}

std::unique_ptr<Connection> Endpoint::expect(ConnectionKey key) {
  auto early = unexpected_.extract(key);
  auto connection = early ? std::move(early.mapped()) : std::make_unique<Connection>(*this, key);
  if (!connection->connected() && !connection->closed()) expected_[key] = connection.get();
  return connection;
}

std::vector<std::unique_ptr<Connection>> Endpoint::take_unexpected() {
  std::vector<std::unique_ptr<Connection>> taken;
  for (auto& [key, connection] : unexpected_) {
    if (connection->connected()) taken.push_back(std::move(connection));
  }
  std::erase_if(unexpected_, [](const auto& entry) { return entry.second == nullptr; });
  return taken;
}

void Endpoint::retire(uint64_t channel) {
  retired_.insert(channel, monotonic_now());
  std::erase_if(unexpected_, [&](const auto& entry) { return entry.first.channel == channel; });
}

void* Endpoint::context_for(uintptr_t id, bool receiving) {
  return std::bit_cast<void*>(id << 1 | (receiving ? 1 : 0));
}

Connection* Endpoint::find(void* context) const {
  const auto found = connections_.find(std::bit_cast<uintptr_t>(context) >> 1);
  return found == connections_.end() ? nullptr : found->second;
}

uintptr_t Endpoint::add(Connection& connection) {
  connections_[++last_id_] = &connection;
  return last_id_;
}

void Endpoint::remove(const Connection& connection) {
  connections_.erase(connection.id_);
  stop_expecting(connection);
}

void Endpoint::stop_expecting(const Connection& connection) {
  const auto awaited = expected_.find(connection.key());
  if (awaited != expected_.end() && awaited->second == &connection) expected_.erase(awaited);
}

void Endpoint::progress() {
  std::array<fi_cq_msg_entry, 16> entries;
  ssize_t count = 0;
  do {
    // At the end of a stream the TCP provider reports whatever errno held before.
    errno = 0;
    count = fi_cq_read(completions_.get(), entries.data(), entries.size());
    changed_ |= count > 0 || count == -FI_EAVAIL;
    if (count == -FI_EAVAIL) {
      read_failed_completion();
    } else if (count < 0 && count != -FI_EAGAIN) {
      const absl::Status error = absl::InternalError(check_fabric("fi_cq_read", count).message());
      for (const auto& [id, connection] : connections_) connection->on_closed(error);
    }
    for (ssize_t index = 0; index < count; ++index) {
      const fi_cq_msg_entry& entry = entries[index];
      if (Connection* connection = find(entry.op_context)) {
        connection->on_completion(is_receive(entry.op_context), static_cast<int64_t>(entry.len));
      }
    }
  } while (count == -FI_EAVAIL || count == std::ssize(entries));
  if (!std::exchange(has_backlog_, false)) return;
  for (const auto& [id, connection] : connections_) {
    connection->post(/*receiving=*/true);
    connection->post(/*receiving=*/false);
  }
}

void Endpoint::progress_every_socket() {
  for (size_t served = 0; served <= connections_.size(); served += kSocketsInStep) progress();
}

void Endpoint::read_failed_completion() {
  fi_cq_err_entry entry{};
  if (fi_cq_readerr(completions_.get(), &entry, 0) <= 0) return;
  Connection* connection = find(entry.op_context);
  if (connection == nullptr) return;
  const bool receiving = is_receive(entry.op_context);
  connection->on_failure(receiving,
                         entry.err == FI_ECANCELED || entry.err == FI_ENOTCONN
                             ? closed_by_peer()
                             : check_fabric(receiving ? "fi_recv" : "fi_send", -entry.err));
}

void Endpoint::progress_connections() {
  const auto read_events = [this] {
    for (int read = 0; read < kMostEventsAtOnce && read_event(); ++read) changed_ = true;
  };
  bool is_dialing = false;
  for (const auto& [id, connection] : connections_) {
    connection->redial_if_due();
    if (!connection->dialing()) continue;
    is_dialing = true;
    connection->flush();
  }
  read_events();
  progress();
  // Moving messages also takes in the answer to a dial.
  if (is_dialing) read_events();
  std::erase_if(unexpected_, [](const auto& entry) {
    return entry.second->closed() || entry.second->awaits_request();
  });
  if (!listening_) return;
  listening_->sweep();
  if (listening_->shortage().ok()) return;
  for (const auto& [key, connection] : std::exchange(expected_, {})) {
    connection->on_closed(listening_->shortage());
    changed_ = true;
  }
}

bool Endpoint::read_event() {
  alignas(fi_eq_cm_entry) std::array<char, sizeof(fi_eq_cm_entry) + kMostConnectionData> buffer;
  uint32_t event = 0;
  ssize_t length = 0;
  const auto read = [&] {
    const LeaksIgnored in_accepting;
    errno = 0;
    length = fi_eq_read(events_.get(), &event, buffer.data(), buffer.size(), 0);
  };
  listening_ ? listening_->watch(read) : read();
  if (length == -FI_EAVAIL) read_failed_event();
  if (length < ssize_t{sizeof(fi_eq_cm_entry)}) return length == -FI_EAVAIL;

  const auto& entry = *reinterpret_cast<const fi_eq_cm_entry*>(buffer.data());
  const std::string_view data(buffer.data() + sizeof entry, length - sizeof entry);
  if (event == FI_CONNREQ) {
    answer_request(Info(entry.info), data);
  } else if (Connection* connection = find(entry.fid->context)) {
    if (event == FI_CONNECTED) connection->on_connected(data);
    if (event != FI_SHUTDOWN) return true;
    // What arrived before the end comes first.
    while (true) {
      const uint64_t before = connection->events();
      progress();
      if (connection->events() == before) break;
    }
    connection->on_closed(closed_by_peer());
  }
  return true;
}

void Endpoint::read_failed_event() {
  std::array<char, kMostConnectionData> data{};
  fi_eq_err_entry entry{};
  entry.err_data = data.data();
  entry.err_data_size = data.size();
  if (fi_eq_readerr(events_.get(), &entry, 0) <= 0 || entry.fid == nullptr) return;
  Connection* connection = find(entry.fid->context);
  if (connection == nullptr) return;
  absl::Status error = check_fabric("fi_connect", -entry.err);
  const std::string_view reason(data.data(), data.size());
  if (reason.starts_with(kWrongProof)) {
    error = absl::PermissionDeniedError("it does not have this job's secret");
  } else if (entry.err == FI_ECONNREFUSED && !reason.starts_with(kTryAgain)) {
    error = absl::NotFoundError(error.message());
  }
  connection->on_closed(error);
}

void Endpoint::answer_request(Info request, std::string_view proof) {
  std::optional<int> socket;
  if (listening_) {
    SocketAddress peer;
    peer.length = std::min<socklen_t>(peer.length, request->dest_addrlen);
    std::memcpy(peer.get(), request->dest_addr, peer.length);
    socket = listening_->claim(peer);
  }
  const std::optional<ConnectionKey> key = credentials_.check_request(proof);
  if (!key) {
    fi_reject(listener_.get(), request->handle, kWrongProof.data(), kWrongProof.size());
    return;
  }
  const auto expected = expected_.find(*key);
  Connection* connection = expected == expected_.end() ? nullptr : expected->second;
  const bool wanted = connection != nullptr
                          ? connection->awaits_request()
                          : !unexpected_.contains(*key) && !retired_.contains(key->channel);
  if (!wanted || (listening_ && !socket)) {
    fi_reject(listener_.get(), request->handle, kTryAgain.data(), kTryAgain.size());
    return;
  }
  if (connection == nullptr) {
    connection = (unexpected_[*key] = std::make_unique<Connection>(*this, *key)).get();
  }
  if (const absl::Status error = connection->accept(*request, socket); !error.ok()) {
    connection->on_closed(error);
  }
}

bool Endpoint::prepare_to_wait(bool listens, std::vector<pollfd>& awaited) {
  const auto is_busy = [](const auto& entry) { return entry.second->busy(); };
  if (listens || std::ranges::any_of(connections_, is_busy)) {
    progress_connections();
    if (!listening_) {
      changed_ |= !prepare_queues_to_wait(awaited);
    } else if (listens || !expected_.empty()) {
      listening_->add_to(awaited);
    }
    for (const auto& [id, connection] : connections_) connection->add_to(awaited);
  }
  return !std::exchange(changed_, false);
}

bool Endpoint::prepare_queues_to_wait(std::vector<pollfd>& awaited) {
  std::array queues{&events_->fid, &completions_->fid};
  for (fid* queue : queues) {
    int descriptor = -1;
    if (fi_control(queue, FI_GETWAIT, &descriptor) == 0) awaited.push_back({descriptor, POLLIN, 0});
  }
  return fi_trywait(fabric_.get(), queues.data(), queues.size()) != -FI_EAGAIN;
}

}  // namespace funcol::detail::net
