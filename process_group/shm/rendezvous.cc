#include "shm/rendezvous.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <poll.h>

#include <cerrno>
#include <utility>

#include "base/file_descriptor.h"
#include "base/lists.h"
#include "base/local_socket.h"
#include "base/random.h"
#include "memory/peer_heaps.h"
#include "memory/shared_heap.h"
#include "shm/backend.h"
#include "shm/rendezvous_protocol.h"

namespace funcol::detail::shm {
namespace {

using Heaps = std::vector<std::shared_ptr<HeapFile>>;

// A client outwaits the server by this much, since only the server can say who is missing. A server
// that has failed stays this long to tell the ranks that are on their way.
constexpr absl::Duration kGrace = absl::Seconds(1);
// The most connections that have not said hello. Beyond that, the oldest is sent away.
constexpr size_t kMostPending = 64;
// How often an idle server checks that it has a descriptor for another client.
constexpr int kIdleMilliseconds = 100;

// The connection between two ranks, which names the rank at fault in its errors.
struct RankConnection {
  absl::Status blame(const absl::Status& error) const {
    if (absl::IsResourceExhausted(error)) return cannot_start(own_rank, error);
    if (absl::IsUnavailable(error)) {
      return absl::UnavailableError(text("rank ", peer_rank, " died or left during start-up"));
    }
    return with_context(error, text("waiting for rank ", peer_rank, " during start-up"));
  }
  absl::Status send(const Reply& reply, absl::Span<const int> heaps,
                    const Deadline& deadline) const {
    return blame(send_packet(socket.get(), &reply, sizeof(reply), heaps, deadline));
  }
  absl::StatusOr<std::vector<FileDescriptor>> receive(Reply& reply,
                                                      const Deadline& deadline) const {
    absl::StatusOr<std::vector<FileDescriptor>> heaps =
        receive_packet(socket.get(), &reply, sizeof(reply), deadline);
    FUNCOL_RETURN_IF_ERROR(heaps.ok() ? reply.status.get() : blame(heaps.status()));
    return heaps;
  }

  FileDescriptor socket = {};
  // In the world.
  int own_rank = 0;
  int peer_rank = 0;
};

// Sends a connection's last message. A client that has died by now is found at the first
// collective, as any later death is.
void close_with(FileDescriptor socket, const absl::Status& status) {
  const Reply reply{.status = WireStatus::of(status)};
  send_packet(socket.get(), &reply, sizeof(reply), {}, Deadline(kGrace)).IgnoreError();
}

class RendezvousServer {
 public:
  RendezvousServer(const RankInfo& self, PublishId publish, const Deadline& deadline,
                   const Interruption& interruption)
      : self_(self),
        publish_(publish),
        deadline_(deadline),
        interruption_(interruption),
        clients_(size_),
        heaps_(size_) {}

  absl::StatusOr<std::unique_ptr<Host>> run() {
    absl::StatusOr<std::unique_ptr<Host>> host = gather_and_attach();
    for (RankConnection& client : clients_) tell(std::move(client.socket), host.status());
    for (FileDescriptor& socket : pending_) tell(std::move(socket), host.status());
    if (!host.ok() && size_ > 1) tell_latecomers(host.status());
    return host;
  }

 private:
  void tell(FileDescriptor socket, const absl::Status& status) {
    if (!socket.valid()) return;
    close_with(std::move(socket), status);
    ++told_;
  }

  void tell_latecomers(const absl::Status& failure) {
    heaps_.clear();
    PeerHeaps::instance().check_all();
    // Ranks that can be interrupted try again after a death, and so need not hear whose it was.
    const bool skip = interruption_ && absl::IsUnavailable(failure);
    const Deadline stay(skip ? absl::ZeroDuration() : std::min(kGrace, deadline_.remaining()));
    while (published_ && listener_.valid() && told_ < size_ - 1 &&
           wait_for_descriptor(listener_.get(), POLLIN, stay).ok()) {
      absl::StatusOr<FileDescriptor> socket = accept_local(listener_.get());
      if (!socket.ok() || (!socket->valid() && stay.passed())) break;
      tell(*std::move(socket), failure);
    }
    listener_ = {};
    // A store that was out of reach for want of a descriptor may be within reach now.
    if (published_ || absl::IsResourceExhausted(failure)) publish_(failure).IgnoreError();
  }

  absl::StatusOr<std::unique_ptr<Host>> gather_and_attach() {
    if (size_ > 1) FUNCOL_RETURN_IF_ERROR(listen_and_publish());
    FUNCOL_ASSIGN_OR_RETURN(heaps_[0], own_step(own_rank_, open_own_heap()));
    for (std::vector<int> absent; !(absent = absent_ranks()).empty();) {
      if (deadline_.passed()) {
        return absl::DeadlineExceededError(text(name_ranks(absent), " did not arrive in time"));
      }
      FUNCOL_RETURN_IF_ERROR(serve());
    }
    pending_.clear();
    listener_ = {};
    FUNCOL_ASSIGN_OR_RETURN(const Ref<Memory> board, own_step(own_rank_, Host::make_board(size_)));
    const uint64_t offset = SharedBlock::from(board.get())->offset();
    FUNCOL_ASSIGN_OR_RETURN(std::unique_ptr<Host> host,
                            own_step(own_rank_, Host::attach(0, heaps_, offset)));
    for (int rank = 1; rank < size_; ++rank) {
      const absl::Status handed = hand_out(clients_[rank], offset);
      // The client may be only paused, and attach later.
      if (absl::IsDeadlineExceeded(handed)) SharedBlock::from(board.get())->add_bare_hold();
      FUNCOL_RETURN_IF_ERROR(handed);
    }
    return host;
  }

  absl::Status listen_and_publish() {
    id_ = {.socket = random_id(), .secret = random_id()};
    FUNCOL_ASSIGN_OR_RETURN(listener_, own_step(own_rank_, listen_local(id_.socket_name())));
    const absl::Status published = publish_(id_.to_string());
    published_ = published.ok();
    return absl::IsResourceExhausted(published) ? cannot_start(own_rank_, published) : published;
  }

  // Comes after publishing, so that the clients can be told of a failure. The heap stays open for
  // good, so it must not take the last descriptor, which telling the clients needs.
  absl::StatusOr<std::shared_ptr<HeapFile>> open_own_heap() const {
    const FileDescriptor spare(fcntl(listener_.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    return SharedHeap::instance().file();
  }

  std::vector<int> absent_ranks() const {
    std::vector<int> absent;
    for (int rank = 1; rank < size_; ++rank) {
      if (!clients_[rank].socket.valid()) absent.push_back(self_.world_ranks[rank]);
    }
    return absent;
  }

  // Waits for a connection, a hello, or a client's death.
  absl::Status serve() {
    std::vector<pollfd> requests{{listener_.get(), POLLIN, 0}};
    for (const FileDescriptor& socket : pending_) requests.push_back({socket.get(), POLLIN, 0});
    for (const RankConnection& client : clients_) {
      if (client.socket.valid()) requests.push_back({client.socket.get(), POLLIN, 0});
    }
    const int ready = poll(requests.data(), requests.size(),
                           std::min(deadline_.poll_milliseconds(), kIdleMilliseconds));
    if (ready < 0 && errno != EINTR) return cannot_start(own_rank_, system_error("poll", errno));
    if (ready <= 0) {
      if (interruption_) FUNCOL_RETURN_IF_ERROR(interruption_());
      // With no descriptor here, the clients would be stuck at this process's store, and be blamed.
      return cannot_start(own_rank_,
                          check_free_descriptors(1, "cannot accept a rank's connection"));
    }
    size_t next = 1 + pending_.size();
    for (const RankConnection& client : clients_) {
      if (client.socket.valid() && requests[next++].revents != 0) {
        return client.blame(absl::UnavailableError("the connection was closed"));
      }
    }
    for (size_t index = 0; index < pending_.size(); ++index) {
      if (requests[1 + index].revents != 0) FUNCOL_RETURN_IF_ERROR(read_hello(pending_[index]));
    }
    std::erase_if(pending_, [](const FileDescriptor& socket) { return !socket.valid(); });
    if (requests.front().revents == 0) return absl::OkStatus();
    FUNCOL_ASSIGN_OR_RETURN(FileDescriptor socket,
                            own_step(own_rank_, accept_local(listener_.get())));
    if (socket.valid()) pending_.push_back(std::move(socket));
    if (pending_.size() > kMostPending) {
      close_with(std::move(pending_.front()), {kComeAgain, "rank 0 has too many connections"});
      pending_.erase(pending_.begin());
    }
    return absl::OkStatus();
  }

  // Moves `socket` to the clients, or closes the socket if its process is not of this job.
  absl::Status read_hello(FileDescriptor& socket) {
    Hello hello;
    absl::StatusOr<std::vector<FileDescriptor>> heap =
        receive_packet(socket.get(), &hello, sizeof(hello), deadline_);
    const bool has_secret = hello.secret == id_.secret;
    if (has_secret && absl::IsResourceExhausted(heap.status())) {
      return cannot_start(own_rank_, heap.status());
    }
    if (has_secret && heap.ok()) FUNCOL_RETURN_IF_ERROR(hello.status.get());
    if (!has_secret || !heap.ok() || heap->size() != 1) {
      close_with(std::move(socket),
                 absl::PermissionDeniedError("rank 0 did not invite this process"));
      return absl::OkStatus();
    }
    FUNCOL_RETURN_IF_ERROR(check_same_size(size_, hello.rank, hello.size));
    if (hello.rank < 1 || hello.rank >= size_ || clients_[hello.rank].socket.valid()) {
      return absl::FailedPreconditionError(text("two processes say they are rank ", hello.rank));
    }
    FUNCOL_ASSIGN_OR_RETURN(
        heaps_[hello.rank],
        own_step(own_rank_, PeerHeaps::instance().open(std::move(heap->front()))));
    clients_[hello.rank] = {std::move(socket), own_rank_, self_.world_ranks[hello.rank]};
    deadline_ = Deadline(std::min(deadline_.remaining(), absl::Milliseconds(hello.timeout_ms)));
    return absl::OkStatus();
  }

  // Each batch is acknowledged, since a user may have only so many descriptors in flight. The last
  // acknowledgement says that the client has attached.
  absl::Status hand_out(const RankConnection& client, uint64_t board) {
    std::vector<int> descriptors;
    for (const auto& heap : heaps_) descriptors.push_back(heap->descriptor());
    for (size_t first = 0; first < descriptors.size(); first += kMostPacketDescriptors) {
      const auto batch = absl::MakeSpan(descriptors).subspan(first, kMostPacketDescriptors);
      Reply reply{.board = board};
      FUNCOL_RETURN_IF_ERROR(client.send(reply, batch, deadline_));
      FUNCOL_RETURN_IF_ERROR(client.receive(reply, deadline_).status());
    }
    return absl::OkStatus();
  }

  const RankInfo& self_;
  const int own_rank_ = self_.world_ranks[0];
  const int size_ = static_cast<int>(self_.world_ranks.size());
  PublishId publish_;
  Deadline deadline_;
  const Interruption& interruption_;
  UniqueId id_;
  FileDescriptor listener_;
  bool published_ = false;
  // How many connections have been told how start-up ended.
  int told_ = 0;
  // Connections that have not said hello.
  std::vector<FileDescriptor> pending_;
  std::vector<RankConnection> clients_;
  Heaps heaps_;
};

class RendezvousClient {
 public:
  RendezvousClient(const RankInfo& self, const UniqueId& id, const Deadline& deadline)
      : self_(self), id_(id), own_deadline_(deadline), deadline_(deadline.remaining() + kGrace) {}

  absl::StatusOr<std::unique_ptr<Host>> run(const absl::Status& objection) {
    FUNCOL_RETURN_IF_ERROR(say_hello(objection));
    absl::StatusOr<std::unique_ptr<Host>> host = receive_heaps();
    // If the server has given up, its reason is still to be read.
    Reply reply{.status = WireStatus::of(host.status())};
    server_.send(reply, {}, deadline_).IgnoreError();
    if (host.ok()) FUNCOL_RETURN_IF_ERROR(server_.receive(reply, deadline_).status());
    return host;
  }

 private:
  absl::Status connect() {
    absl::StatusOr<FileDescriptor> socket = connect_local(id_.socket_name(), own_deadline_);
    if (absl::IsUnavailable(socket.status())) {
      return with_context(socket.status(),
                          text("rank ", server_.peer_rank,
                               " has gone, or is on another host or in another network ",
                               "namespace, so rank ", own_rank_, " cannot share memory with it"));
    }
    FUNCOL_ASSIGN_OR_RETURN(server_.socket, own_step(own_rank_, std::move(socket)));
    return absl::OkStatus();
  }

  absl::Status say_hello(const absl::Status& objection) {
    // Connecting comes first, so that the server can be told if a later step fails.
    const absl::Status connected = connect();
    absl::Status ready = id_.check_build();
    ready.Update(objection);
    const auto heap = own_step(own_rank_, ready.ok() ? SharedHeap::instance().file() : ready);
    if (!connected.ok()) return heap.ok() ? connected : heap.status();
    const Hello hello{id_.secret, absl::ToInt64Milliseconds(own_deadline_.remaining()), self_.rank,
                      static_cast<int32_t>(self_.world_ranks.size()),
                      WireStatus::of(heap.status())};
    std::vector<int> descriptors;
    if (heap.ok()) descriptors.push_back((*heap)->descriptor());
    const absl::Status sent =
        send_packet(server_.socket.get(), &hello, sizeof(hello), descriptors, own_deadline_);
    FUNCOL_RETURN_IF_ERROR(heap.status());
    // If the server has hung up, its reason is still to be read.
    return absl::IsUnavailable(sent) ? absl::OkStatus() : cannot_start(own_rank_, sent);
  }

  absl::StatusOr<std::unique_ptr<Host>> receive_heaps() {
    Heaps heaps;
    while (true) {
      Reply reply;
      FUNCOL_ASSIGN_OR_RETURN(std::vector<FileDescriptor> batch, server_.receive(reply, deadline_));
      for (FileDescriptor& descriptor : batch) {
        FUNCOL_ASSIGN_OR_RETURN(
            heaps.emplace_back(),
            own_step(own_rank_, PeerHeaps::instance().open(std::move(descriptor))));
      }
      if (heaps.size() >= self_.world_ranks.size()) {
        return own_step(own_rank_, Host::attach(self_.rank, std::move(heaps), reply.board));
      }
      // If the server has hung up, its reason is still to be read.
      const absl::Status sent = server_.send({}, {}, deadline_);
      if (!absl::IsUnavailable(sent)) FUNCOL_RETURN_IF_ERROR(sent);
    }
  }

  const RankInfo& self_;
  const int own_rank_ = self_.world_ranks[self_.rank];
  const UniqueId id_;
  const Deadline own_deadline_;
  const Deadline deadline_;
  RankConnection server_{.own_rank = own_rank_, .peer_rank = self_.world_ranks[0]};
};

// A start-up that fails must close the heaps that it had opened.
void close_unused_heaps() { PeerHeaps::instance().check_all(); }

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> serve_rendezvous(const RankInfo& self, PublishId publish,
                                                          const Deadline& deadline,
                                                          const Interruption& interruption) {
  const absl::Cleanup close_unused = close_unused_heaps;
  FUNCOL_ASSIGN_OR_RETURN(std::unique_ptr<Host> host,
                          RendezvousServer(self, publish, deadline, interruption).run());
  return make_backend(std::move(host));
}

absl::StatusOr<std::unique_ptr<Backend>> join_rendezvous(const RankInfo& self,
                                                         const std::string& id,
                                                         const Deadline& deadline,
                                                         const absl::Status& objection) {
  const absl::Cleanup close_unused = close_unused_heaps;
  FUNCOL_ASSIGN_OR_RETURN(const UniqueId parsed, UniqueId::parse(id));
  while (true) {
    absl::StatusOr<std::unique_ptr<Host>> host =
        RendezvousClient(self, parsed, deadline).run(objection);
    if (host.ok()) return make_backend(*std::move(host));
    if (host.status().code() != kComeAgain || deadline.passed()) return host.status();
  }
}

absl::StatusOr<std::unique_ptr<Backend>> start_backend(Bootstrap& bootstrap) {
  const Settings& settings = bootstrap.settings();
  const RankInfo self{settings.rank, all_ranks(settings.size)};
  const auto publish = [&](const ValueOrError& id) {
    const absl::Cleanup free_descriptor = [&] { bootstrap.disconnect(); };
    return bootstrap.publish_id(id);
  };
  if (settings.rank == 0) {
    return serve_rendezvous(self, publish, bootstrap.deadline(), bootstrap.interruption());
  }
  bootstrap.disconnect();
  const absl::Status objection =
      settings.ranks_per_host == 0
          ? absl::OkStatus()
          : absl::FailedPreconditionError(
                "it is to use the network, and rank 0 is not; give all ranks the same backend");
  return join_rendezvous(self, bootstrap.received_id(), bootstrap.deadline(), objection);
}

}  // namespace funcol::detail::shm
