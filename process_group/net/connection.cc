#include "net/connection.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include <cstring>
#include <utility>

#include "base/deadline.h"
#include "base/status.h"
#include "net/endpoint.h"
#include "net/provider_sockets.h"

namespace funcol::detail::net {
namespace {

constexpr absl::Duration kRedialGap = absl::Milliseconds(50);

}  // namespace

Connection::Connection(Endpoint& endpoint, ConnectionKey key)
    : endpoint_(endpoint), key_(key), id_(endpoint.add(*this)) {}

Connection::~Connection() {
  // Closing alone would not tell the peer while a forked child has the socket.
  if (connected()) fi_shutdown(ep_.get(), 0);
  ep_.reset();
  endpoint_.remove(*this);
}

void Connection::send(const std::byte* data, int64_t bytes) {
  sends_.requests.push_back({const_cast<std::byte*>(data), bytes, nullptr});
  post(/*receiving=*/false);
}

void Connection::receive(std::byte* data, int64_t capacity) {
  if (peeking_ && claimant_ == nullptr) {
    claimant_ = data;
    if (receives_.requests.empty()) deliver_peeked();
    return;
  }
  receives_.requests.push_back({data, capacity, nullptr});
  post(/*receiving=*/true);
}

bool Connection::peek(int64_t capacity) {
  if (peeking_) return receives_.requests.empty();
  if (peeked_ == nullptr) peeked_ = std::make_unique_for_overwrite<std::byte[]>(capacity);
  receive(peeked_.get(), capacity);
  peeking_ = true;
  return false;
}

void Connection::deliver_peeked() {
  std::memcpy(std::exchange(claimant_, nullptr), peeked_.get(), last_received_bytes_);
  peeking_ = false;
}

void Connection::post(bool receiving) {
  Queue& queue = receiving ? receives_ : sends_;
  while (connected() && (receiving || error_.ok()) && queue.posted < queue.requests.size() &&
         queue.posted < most_posted(endpoint_.provider())) {
    Request& request = queue.requests[queue.posted];
    if (const absl::Status error = stage(request, receiving); !error.ok()) return on_closed(error);
    std::byte* data = request.staged ? request.staged->bytes.data() : request.data;
    void* descriptor = request.staged ? fi_mr_desc(request.staged->registration.get()) : nullptr;
    void* context = Endpoint::context_for(id_, receiving);
    const ssize_t result = receiving
                               ? fi_recv(ep_.get(), data, request.bytes, descriptor, 0, context)
                               : fi_send(ep_.get(), data, request.bytes, descriptor, 0, context);
    if (result == -FI_EAGAIN) return endpoint_.note_backlog();
    if (result < 0) {
      return on_failure(receiving, check_fabric(receiving ? "fi_recv" : "fi_send", result));
    }
    ++queue.posted;
    unflushed_ |= !receiving && socket_.has_value();
  }
}

absl::Status Connection::stage(Request& request, bool receiving) {
  if (!endpoint_.staging_ || request.staged != nullptr) return absl::OkStatus();
  FUNCOL_ASSIGN_OR_RETURN(request.staged, endpoint_.staging_->acquire(request.bytes));
  if (!receiving) std::memcpy(request.staged->bytes.data(), request.data, request.bytes);
  return absl::OkStatus();
}

// Where the socket is full, the provider keeps the last few kilobytes and reports them as sent. It
// writes them once the socket has room, but only while somebody drives it.
bool Connection::flush() {
  if (unflushed_ && socket_ && (dialing() || sends_.requests.empty()) && is_writable(*socket_)) {
    unflushed_ = false;
    endpoint_.progress_every_socket();
  }
  return !unflushed_ && sends_.requests.empty();
}

absl::Status Connection::open(fi_info& info) {
  FUNCOL_RETURN_IF_ERROR(open_into(ep_, "fi_endpoint", [&](fid_ep** opened) {
    return fi_endpoint(endpoint_.domain_.get(), &info, opened, Endpoint::context_for(id_, false));
  }));
  const LeaksIgnored in_binding;
  FUNCOL_RETURN_IF_ERROR(
      check_fabric("fi_ep_bind", fi_ep_bind(ep_.get(), &endpoint_.events_->fid, 0)));
  FUNCOL_RETURN_IF_ERROR(check_fabric(
      "fi_ep_bind", fi_ep_bind(ep_.get(), &endpoint_.completions_->fid, FI_TRANSMIT | FI_RECV)));
  return check_fabric("fi_enable", fi_enable(ep_.get()));
}

void Connection::dial() {
  state_ = State::kDialing;
  redial_at_ = absl::InfiniteDuration();
  if (const absl::Status error = try_to_dial(); !error.ok()) on_closed(error);
}

absl::Status Connection::try_to_dial() {
  const SocketAddress destination = endpoint_.address_of(key_.peer);
  FUNCOL_ASSIGN_OR_RETURN(const std::string request, endpoint_.credentials_.request(key_));
  const auto connect = [&] {
    const absl::Status opened = open(*with_destination(*endpoint_.info_, destination));
    if (!opened.ok()) return is_own_fault(opened) ? opened : absl::InternalError(opened.message());
    const int result = fi_connect(ep_.get(), destination.get(), request.data(), request.size());
    if (result != -FI_EADDRNOTAVAIL) return check_fabric("fi_connect", result);
    return absl::ResourceExhaustedError("its host has no free port (net.ipv4.ip_local_port_range)");
  };
  if (endpoint_.provider().rdma) return connect();
  FUNCOL_ASSIGN_OR_RETURN(socket_, open_provider_socket([&]() -> absl::StatusOr<SocketAddress> {
                            FUNCOL_RETURN_IF_ERROR(connect());
                            return Endpoint::name_of(ep_->fid);
                          }));
  // The request leaves once the socket is writable.
  unflushed_ = true;
  return absl::OkStatus();
}

void Connection::redial_if_due() {
  if (dialing() && monotonic_now() >= redial_at_) dial();
}

absl::Status Connection::accept(fi_info& request, std::optional<int> socket) {
  socket_ = socket;
  FUNCOL_ASSIGN_OR_RETURN(const std::string answer, endpoint_.credentials_.answer(key_));
  FUNCOL_RETURN_IF_ERROR(open(request));
  return check_fabric("fi_accept", fi_accept(ep_.get(), answer.data(), answer.size()));
}

void Connection::on_connected(std::string_view answer) {
  if (closed()) return;
  if (dialing() && !endpoint_.credentials_.check_answer(key_, answer)) {
    return on_closed(absl::PermissionDeniedError("it does not have this job's secret"));
  }
  state_ = State::kConnected;
  endpoint_.stop_expecting(*this);
  unflushed_ = false;
  ++events_;
  post(/*receiving=*/true);
  post(/*receiving=*/false);
}

void Connection::on_completion(bool receiving, int64_t bytes) {
  Queue& queue = receiving ? receives_ : sends_;
  // A later send must not be taken for the one that failed.
  if (queue.posted == 0 || (!receiving && !error_.ok())) return;
  if (Request& request = queue.requests.front(); request.staged != nullptr && endpoint_.staging_) {
    if (receiving) std::memcpy(request.data, request.staged->bytes.data(), bytes);
    endpoint_.staging_->release(std::move(request.staged));
  }
  queue.requests.pop_front();
  --queue.posted;
  ++events_;
  if (receiving) last_received_bytes_ = bytes;
  if (receiving && claimant_ != nullptr) deliver_peeked();
  post(receiving);
}

// After a failed send, the peer's last messages may still be there to read.
void Connection::on_failure(bool receiving, const absl::Status& error) {
  error_.Update(error);
  if (receiving) on_closed(error);
}

void Connection::on_closed(const absl::Status& error) {
  const bool redials = dialing() && absl::IsUnavailable(error);
  if (connected()) fi_shutdown(ep_.get(), 0);
  ep_.reset();
  socket_.reset();
  unflushed_ = false;
  sends_.posted = receives_.posted = 0;
  // The path may be down for a moment, or the peer may have taken a slow request for a stray.
  if (redials) {
    redial_at_ = monotonic_now() + kRedialGap;
    return;
  }
  // The request had expired, and the peer dials again.
  if (state_ == State::kAwaited && !is_own_fault(error)) return;
  state_ = State::kClosed;
  endpoint_.stop_expecting(*this);
  error_.Update(error);
}

bool Connection::busy() const {
  return !closed() && (unflushed_ || !sends_.requests.empty() || !receives_.requests.empty());
}

void Connection::add_to(std::vector<pollfd>& awaited) const {
  if (!socket_) return;
  const bool reads = !connected() || receives_.posted > 0;
  const bool writes = error_.ok() && (unflushed_ || sends_.posted > 0);
  const auto events = static_cast<short>((reads ? POLLIN : 0) | (writes ? POLLOUT : 0));
  if (events != 0) awaited.push_back({*socket_, events, 0});
}

}  // namespace funcol::detail::net
