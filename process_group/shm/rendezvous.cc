#include "shm/rendezvous.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <sstream>
#include <utility>
#include <vector>

#include "base/lists.h"
#include "base/random.h"
#include "base/status.h"
#include "memory/shared_block.h"
#include "memory/shared_heap.h"
#include "shm/local_socket.h"

namespace funcol::detail::shm {
namespace {

using Heaps = std::vector<std::shared_ptr<HeapFile>>;

// Change it with any message here, and with the layout or meaning of anything in shared memory.
constexpr int kProtocolVersion = 1;
// A guest outwaits rank 0 by this much, since only rank 0 can say who is missing.
constexpr absl::Duration kGrace = absl::Seconds(1);

struct Invitation {
  std::string socket_name() const { return text("funcol-", socket); }

  int version = kProtocolVersion;
  uint64_t socket = 0;
  // Socket names are public, so this is what keeps another job's ranks out.
  uint64_t secret = 0;
};

// With the guest's heap.
struct Hello {
  uint64_t secret;
  int64_t patience_ms;
  int32_t rank;
  int32_t size;
};

// Every later message: an error, or a go-ahead that may carry heaps.
struct Reply {
  static Reply of(const absl::Status& status) {
    Reply reply;
    reply.code = status.code();
    status.message().copy(reply.message.data(), reply.message.size() - 1);
    return reply;
  }

  uint64_t board = 0;
  absl::StatusCode code = absl::StatusCode::kOk;
  std::array<char, 1020> message{};
};

absl::Status lost(int rank, const absl::Status& error) {
  if (absl::IsUnavailable(error)) {
    return absl::UnavailableError(text("rank ", rank, " died or left during start-up"));
  }
  return with_context(error, text("waiting for rank ", rank, " during start-up"));
}

absl::Status send_reply(const LocalSocket& link, int rank, const Reply& reply,
                        absl::Span<const int> heaps, const Deadline& deadline) {
  const absl::Status sent = link.send(&reply, sizeof(reply), heaps, deadline);
  return sent.ok() ? sent : lost(rank, sent);
}

absl::StatusOr<std::vector<FileDescriptor>> receive_reply(const LocalSocket& link, int rank,
                                                          Reply& reply, const Deadline& deadline) {
  absl::StatusOr<std::vector<FileDescriptor>> heaps = link.receive(&reply, sizeof(reply), deadline);
  if (!heaps.ok()) return lost(rank, heaps.status());
  reply.message.back() = '\0';
  FUNCOL_RETURN_IF_ERROR(absl::Status(reply.code, reply.message.data()));
  return heaps;
}

class Hub {
 public:
  Hub(const Attendee& self, const Deadline& deadline, std::shared_ptr<HeapFile> own_heap)
      : self_(self), deadline_(deadline), guests_(self.size), heaps_(self.size) {
    heaps_[0] = std::move(own_heap);
  }

  absl::StatusOr<std::unique_ptr<Host>> run(PassInvitation pass) {
    absl::StatusOr<std::unique_ptr<Host>> host = gather_and_attach(pass);
    const Reply verdict = Reply::of(host.status());
    for (const auto* links : {&guests_, &strangers_}) {
      for (const LocalSocket& link : *links) {
        // A guest that has died by now is found at the first call, as any later death is.
        if (link.valid()) link.send(&verdict, sizeof(verdict), {}, Deadline(kGrace)).IgnoreError();
      }
    }
    return host;
  }

 private:
  absl::StatusOr<std::unique_ptr<Host>> gather_and_attach(PassInvitation pass) {
    if (self_.size > 1) FUNCOL_RETURN_IF_ERROR(gather(pass));
    strangers_.clear();
    FUNCOL_ASSIGN_OR_RETURN(const Ref<Memory> board, Host::make_board(self_.size));
    const uint64_t offset = SharedBlock::from(board.get())->offset();
    FUNCOL_ASSIGN_OR_RETURN(std::unique_ptr<Host> host,
                            Host::attach(0, heaps_, offset, self_.timeout));
    for (int rank = 1; rank < self_.size; ++rank) {
      if (absl::Status handed = hand_out(rank, offset); !handed.ok()) {
        // The guest may be only paused, and attach later.
        SharedBlock::from(board.get())->add_bare_hold();
        return handed;
      }
    }
    return host;
  }

  absl::Status gather(PassInvitation pass) {
    invitation_ = {.socket = random_id(), .secret = random_id()};
    FUNCOL_ASSIGN_OR_RETURN(const LocalSocket listener,
                            LocalSocket::listen(invitation_.socket_name()));
    FUNCOL_RETURN_IF_ERROR(
        pass(text(invitation_.version, " ", invitation_.socket, " ", invitation_.secret)).status());
    for (std::vector<int> absent; !(absent = absent_ranks()).empty();) {
      if (deadline_.passed()) {
        return absl::DeadlineExceededError(text(name_ranks(absent), " did not arrive in time"));
      }
      FUNCOL_RETURN_IF_ERROR(serve(listener));
    }
    return absl::OkStatus();
  }

  std::vector<int> absent_ranks() const {
    std::vector<int> absent;
    for (int rank = 1; rank < self_.size; ++rank) {
      if (!guests_[rank].valid()) absent.push_back(rank);
    }
    return absent;
  }

  // Waits for a connection, a hello, or a guest's death.
  absl::Status serve(const LocalSocket& listener) {
    std::vector<pollfd> requests{{listener.descriptor(), POLLIN, 0}};
    for (const LocalSocket& link : strangers_) requests.push_back({link.descriptor(), POLLIN, 0});
    for (const LocalSocket& link : guests_) {
      if (link.valid()) requests.push_back({link.descriptor(), POLLIN, 0});
    }
    if (poll(requests.data(), requests.size(), deadline_.poll_milliseconds()) < 0) {
      return errno == EINTR ? absl::OkStatus() : system_error("poll", errno);
    }
    size_t next = 1 + strangers_.size();
    for (int rank = 1; rank < self_.size; ++rank) {
      if (guests_[rank].valid() && requests[next++].revents != 0) {
        return lost(rank, absl::UnavailableError(""));
      }
    }
    for (size_t index = 0; index < strangers_.size(); ++index) {
      if (requests[1 + index].revents != 0) FUNCOL_RETURN_IF_ERROR(greet(strangers_[index]));
    }
    std::erase_if(strangers_, [](const LocalSocket& link) { return !link.valid(); });
    FUNCOL_ASSIGN_OR_RETURN(LocalSocket link, listener.accept());
    if (link.valid()) strangers_.push_back(std::move(link));
    return absl::OkStatus();
  }

  // Makes `link` a guest, or closes it if it is not of this job.
  absl::Status greet(LocalSocket& link) {
    Hello hello{};
    absl::StatusOr<std::vector<FileDescriptor>> heap =
        link.receive(&hello, sizeof(hello), deadline_);
    if (absl::IsResourceExhausted(heap.status())) return heap.status();
    if (!heap.ok() || hello.secret != invitation_.secret || heap->size() != 1) {
      link = {};
      return absl::OkStatus();
    }
    if (hello.size != self_.size) {
      return absl::FailedPreconditionError(text("ranks disagree on the world's size: rank 0 has ",
                                                self_.size, " and rank ", hello.rank, " has ",
                                                hello.size));
    }
    if (hello.rank < 1 || hello.rank >= self_.size || guests_[hello.rank].valid()) {
      return absl::FailedPreconditionError(text("two processes say they are rank ", hello.rank));
    }
    FUNCOL_ASSIGN_OR_RETURN(heaps_[hello.rank],
                            HeapFile::open(std::move(heap->front()), heaps_[0]));
    guests_[hello.rank] = std::exchange(link, {});
    deadline_ = Deadline(std::min(deadline_.remaining(), absl::Milliseconds(hello.patience_ms)));
    return absl::OkStatus();
  }

  // Each batch is acknowledged, since a user may have only so many descriptors in flight. The last
  // acknowledgement says that the guest has attached.
  absl::Status hand_out(int rank, uint64_t board) {
    for (size_t first = 0; first < heaps_.size(); first += LocalSocket::kMostDescriptors) {
      std::vector<int> batch;
      for (const auto& heap :
           absl::MakeSpan(heaps_).subspan(first, LocalSocket::kMostDescriptors)) {
        batch.push_back(heap->descriptor());
      }
      Reply reply{.board = board};
      FUNCOL_RETURN_IF_ERROR(send_reply(guests_[rank], rank, reply, batch, deadline_));
      FUNCOL_RETURN_IF_ERROR(receive_reply(guests_[rank], rank, reply, deadline_).status());
    }
    return absl::OkStatus();
  }

  Attendee self_;
  Deadline deadline_;
  Invitation invitation_;
  // Connections that have not said hello.
  std::vector<LocalSocket> strangers_;
  std::vector<LocalSocket> guests_;
  Heaps heaps_;
};

absl::StatusOr<LocalSocket> accept_invitation(const Attendee& self, const Deadline& deadline,
                                              const HeapFile& own_heap, PassInvitation pass) {
  FUNCOL_ASSIGN_OR_RETURN(const std::string words, pass(""));
  Invitation invitation;
  std::istringstream parser(words);
  parser.imbue(std::locale::classic());
  if (!(parser >> invitation.version >> invitation.socket >> invitation.secret) ||
      invitation.version != kProtocolVersion) {
    return absl::FailedPreconditionError("rank 0 runs a version of funcol with another protocol");
  }
  absl::StatusOr<LocalSocket> link = LocalSocket::connect(invitation.socket_name(), deadline);
  if (!link.ok()) {
    return with_context(
        link.status(), text("rank ", self.rank, " cannot share memory with rank 0, which has gone ",
                            "or is on another host or in another network namespace"));
  }
  const Hello hello{invitation.secret, absl::ToInt64Milliseconds(deadline.remaining()), self.rank,
                    self.size};
  const absl::Status sent = link->send(&hello, sizeof(hello), {own_heap.descriptor()}, deadline);
  if (!sent.ok()) return lost(0, sent);
  return link;
}

absl::StatusOr<std::unique_ptr<Host>> receive_heaps(const Attendee& self, const LocalSocket& link,
                                                    const std::shared_ptr<HeapFile>& own_heap,
                                                    const Deadline& deadline) {
  Heaps heaps;
  while (true) {
    Reply reply;
    FUNCOL_ASSIGN_OR_RETURN(std::vector<FileDescriptor> batch,
                            receive_reply(link, 0, reply, deadline));
    for (FileDescriptor& descriptor : batch) {
      FUNCOL_ASSIGN_OR_RETURN(heaps.emplace_back(),
                              HeapFile::open(std::move(descriptor), own_heap));
    }
    if (heaps.size() >= static_cast<size_t>(self.size)) {
      return Host::attach(self.rank, std::move(heaps), reply.board, self.timeout);
    }
    FUNCOL_RETURN_IF_ERROR(send_reply(link, 0, {}, {}, deadline));
  }
}

absl::StatusOr<std::unique_ptr<Host>> attend(const Attendee& self, const Deadline& own_deadline,
                                             const std::shared_ptr<HeapFile>& own_heap,
                                             PassInvitation pass) {
  FUNCOL_ASSIGN_OR_RETURN(const LocalSocket link,
                          accept_invitation(self, own_deadline, *own_heap, pass));
  const Deadline deadline(own_deadline.remaining() + kGrace);
  absl::StatusOr<std::unique_ptr<Host>> host = receive_heaps(self, link, own_heap, deadline);
  // If rank 0 has given up, its reason is still to be read.
  Reply reply = Reply::of(with_context(host.status(), text("rank ", self.rank)));
  send_reply(link, 0, reply, {}, deadline).IgnoreError();
  if (host.ok()) FUNCOL_RETURN_IF_ERROR(receive_reply(link, 0, reply, deadline).status());
  return host;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Host>> rendezvous(const Attendee& self, const Deadline& deadline,
                                                 PassInvitation pass) {
  FUNCOL_ASSIGN_OR_RETURN(const std::shared_ptr<HeapFile> own_heap, SharedHeap::instance().file());
  if (self.rank == 0) return Hub(self, deadline, own_heap).run(pass);
  return attend(self, deadline, own_heap, pass);
}

}  // namespace funcol::detail::shm
