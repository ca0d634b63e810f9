#include "shm/rendezvous.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <sstream>
#include <utility>
#include <vector>

#include "base/free_descriptors.h"
#include "base/hash.h"
#include "base/lists.h"
#include "base/local_socket.h"
#include "base/random.h"
#include "base/status.h"
#include "memory/peer_heaps.h"
#include "memory/shared_block.h"
#include "memory/shared_heap.h"
#include "shm/segment.h"
#include "shm/tuning.h"

namespace funcol::detail::shm {
namespace {

using Heaps = std::vector<std::shared_ptr<HeapFile>>;

// Change it with any message here, and with the layout or meaning of anything in shared memory.
constexpr int kProtocolVersion = 5;
// A guest outwaits rank 0 by this much, since only rank 0 can say who is missing. A rank 0 that has
// failed stays this long to tell the ranks that are on their way.
constexpr absl::Duration kGrace = absl::Seconds(1);
// Connections that have not said hello. One more sends the oldest away.
constexpr size_t kMostStrangers = 64;
// How often an idle rank 0 checks that it could take a guest in.
constexpr int kIdleMilliseconds = 100;
// Begins what rank 0 leaves in the store in place of its invitation.
constexpr char kFailedMark[] = "failed";

// Catches builds whose shared structures differ though nobody changed the version.
constexpr uint32_t kLayout = static_cast<uint32_t>(Hash()
                                                       .add(sizeof(RankPage))
                                                       .add(sizeof(Directory))
                                                       .add(sizeof(BlockHeader))
                                                       .add(sizeof(HeapFile::Header))
                                                       .add(sizeof(Slot))
                                                       .add(kSlotBytes)
                                                       .value());

// The invitation's first fields, Outcome and Hello stay as they are in every version, so that a
// guest can tell rank 0 why it cannot join.
struct Invitation {
  std::string socket_name() const { return text("funcol-", socket); }
  std::string words() const { return text(version, ' ', socket, ' ', secret, ' ', layout); }

  int version = kProtocolVersion;
  uint64_t socket = 0;
  // Socket names are public, so this is what keeps another job's ranks out.
  uint64_t secret = 0;
  uint32_t layout = kLayout;
};

struct Outcome {
  static Outcome of(const absl::Status& status) {
    Outcome outcome{.code = status.code()};
    status.message().copy(outcome.message.data(), outcome.message.size());
    return outcome;
  }
  absl::Status status() const {
    return {code, std::string(message.begin(), std::find(message.begin(), message.end(), '\0'))};
  }

  absl::StatusCode code = absl::StatusCode::kOk;
  std::array<char, 1020> message{};
};

// With the guest's heap, unless it has failed.
struct Hello {
  uint64_t secret = 0;
  int64_t patience_ms = 0;
  int32_t rank = 0;
  int32_t size = 0;
  Outcome outcome = {};
};

// Every later message: an error, or a go-ahead that may carry heaps.
struct Reply {
  uint64_t board = 0;
  Outcome outcome = {};
};

// Rank 0's answer to a connection that it had no room for.
constexpr absl::StatusCode kComeAgain = absl::StatusCode::kAborted;

absl::Status cannot_start(int rank, const absl::Status& cause) {
  return with_context(cause, text("rank ", rank, " could not start"));
}

absl::Status lost(int rank, const absl::Status& error) {
  if (absl::IsUnavailable(error)) {
    return absl::UnavailableError(text("rank ", rank, " died or left during start-up"));
  }
  return with_context(error, text("waiting for rank ", rank, " during start-up"));
}

absl::Status send_reply(const LocalSocket& link, int own_rank, int rank, const Reply& reply,
                        absl::Span<const int> heaps, const Deadline& deadline) {
  const absl::Status sent = link.send(&reply, sizeof(reply), heaps, deadline);
  if (absl::IsResourceExhausted(sent)) return cannot_start(own_rank, sent);
  return sent.ok() ? sent : lost(rank, sent);
}

absl::StatusOr<std::vector<FileDescriptor>> receive_reply(const LocalSocket& link, int own_rank,
                                                          int rank, Reply& reply,
                                                          const Deadline& deadline) {
  absl::StatusOr<std::vector<FileDescriptor>> heaps = link.receive(&reply, sizeof(reply), deadline);
  if (absl::IsResourceExhausted(heaps.status())) return cannot_start(own_rank, heaps.status());
  if (!heaps.ok()) return lost(rank, heaps.status());
  FUNCOL_RETURN_IF_ERROR(reply.outcome.status());
  return heaps;
}

// The last message on a link. A guest that has died by now is found at the first call, as any later
// death is.
void send_verdict(LocalSocket link, const absl::Status& verdict) {
  const Reply reply{.outcome = Outcome::of(verdict)};
  link.send(&reply, sizeof(reply), {}, Deadline(kGrace)).IgnoreError();
}

// For a step that fails through nobody else's fault.
template <class T>
absl::StatusOr<T> own_step(int rank, absl::StatusOr<T> outcome) {
  if (outcome.ok()) return outcome;
  return cannot_start(rank, outcome.status());
}

class Hub {
 public:
  Hub(const Attendee& self, const Deadline& deadline)
      : self_(self),
        hub_rank_(self.world_rank(0)),
        deadline_(deadline),
        guests_(self.size),
        heaps_(self.size) {}

  absl::StatusOr<std::unique_ptr<Host>> run(PassInvitation pass) {
    absl::StatusOr<std::unique_ptr<Host>> host = gather_and_attach(pass);
    int untold = self_.size - 1;
    for (auto* links : {&guests_, &strangers_}) {
      for (LocalSocket& link : *links) {
        if (!link.valid()) continue;
        send_verdict(std::move(link), host.status());
        --untold;
      }
    }
    if (!host.ok() && self_.size > 1) tell_latecomers(host.status(), untold, pass);
    return host;
  }

 private:
  void tell_latecomers(const absl::Status& failure, int untold, PassInvitation pass) {
    heaps_.clear();
    PeerHeaps::instance().check_all();
    const Deadline stay(std::min(kGrace, deadline_.remaining()));
    while (invited_ && listener_.valid() && untold > 0 &&
           wait_for_descriptor(listener_.descriptor(), POLLIN, stay).ok()) {
      absl::StatusOr<LocalSocket> link = listener_.accept();
      if (!link.ok()) break;
      if (link->valid()) {
        send_verdict(*std::move(link), failure);
        --untold;
      } else if (stay.passed()) {
        break;
      }
    }
    listener_ = {};
    // A store that was out of reach for want of a descriptor may not be now.
    if (invited_ || absl::IsResourceExhausted(failure)) {
      pass(text(kFailedMark, ' ', static_cast<int>(failure.code()), ' ', failure.message()))
          .IgnoreError();
    }
  }

  absl::StatusOr<std::unique_ptr<Host>> gather_and_attach(PassInvitation pass) {
    if (self_.size > 1) FUNCOL_RETURN_IF_ERROR(invite(pass));
    FUNCOL_ASSIGN_OR_RETURN(heaps_[0], own_step(hub_rank_, open_own_heap()));
    FUNCOL_RETURN_IF_ERROR(gather());
    strangers_.clear();
    listener_ = {};
    FUNCOL_ASSIGN_OR_RETURN(const Ref<Memory> board,
                            own_step(hub_rank_, Host::make_board(self_.size)));
    const uint64_t offset = SharedBlock::from(board.get())->offset();
    FUNCOL_ASSIGN_OR_RETURN(
        std::unique_ptr<Host> host,
        own_step(hub_rank_, Host::attach(0, hub_rank_, heaps_, offset, self_.timeout)));
    for (int rank = 1; rank < self_.size; ++rank) {
      const absl::Status handed = hand_out(rank, offset);
      // The guest may be only paused, and attach later.
      if (absl::IsDeadlineExceeded(handed)) SharedBlock::from(board.get())->add_bare_hold();
      FUNCOL_RETURN_IF_ERROR(handed);
    }
    return host;
  }

  absl::Status invite(PassInvitation pass) {
    invitation_ = {.socket = random_id(), .secret = random_id()};
    FUNCOL_ASSIGN_OR_RETURN(listener_,
                            own_step(hub_rank_, LocalSocket::listen(invitation_.socket_name())));
    const absl::Status passed = pass(invitation_.words()).status();
    invited_ = passed.ok();
    return absl::IsResourceExhausted(passed) ? cannot_start(hub_rank_, passed) : passed;
  }

  // After the invitation, so that the guests can be told if it fails. The heap stays for good, so
  // it must not take the last descriptor, which telling them needs.
  absl::StatusOr<std::shared_ptr<HeapFile>> open_own_heap() const {
    const FileDescriptor spare(fcntl(listener_.descriptor(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    return SharedHeap::instance().file();
  }

  absl::Status gather() {
    for (std::vector<int> absent; !(absent = absent_ranks()).empty();) {
      if (deadline_.passed()) {
        return absl::DeadlineExceededError(text(name_ranks(absent), " did not arrive in time"));
      }
      FUNCOL_RETURN_IF_ERROR(serve());
    }
    return absl::OkStatus();
  }

  std::vector<int> absent_ranks() const {
    std::vector<int> absent;
    for (int rank = 1; rank < self_.size; ++rank) {
      if (!guests_[rank].valid()) absent.push_back(self_.world_rank(rank));
    }
    return absent;
  }

  // Waits for a connection, a hello, or a guest's death.
  absl::Status serve() {
    std::vector<pollfd> requests{{listener_.descriptor(), POLLIN, 0}};
    for (const LocalSocket& link : strangers_) requests.push_back({link.descriptor(), POLLIN, 0});
    for (const LocalSocket& link : guests_) {
      if (link.valid()) requests.push_back({link.descriptor(), POLLIN, 0});
    }
    const int ready = poll(requests.data(), requests.size(),
                           std::min(deadline_.poll_milliseconds(), kIdleMilliseconds));
    if (ready < 0 && errno != EINTR) return cannot_start(hub_rank_, system_error("poll", errno));
    if (ready <= 0) {
      // The guests would be stuck at this process's store, and be blamed for it.
      return cannot_start(hub_rank_,
                          check_free_descriptors(1, "cannot accept a rank's connection"));
    }
    size_t next = 1 + strangers_.size();
    for (int rank = 1; rank < self_.size; ++rank) {
      if (guests_[rank].valid() && requests[next++].revents != 0) {
        return lost(self_.world_rank(rank), absl::UnavailableError(""));
      }
    }
    for (size_t index = 0; index < strangers_.size(); ++index) {
      if (requests[1 + index].revents != 0) FUNCOL_RETURN_IF_ERROR(greet(strangers_[index]));
    }
    std::erase_if(strangers_, [](const LocalSocket& link) { return !link.valid(); });
    if (requests.front().revents == 0) return absl::OkStatus();
    FUNCOL_ASSIGN_OR_RETURN(LocalSocket link, own_step(hub_rank_, listener_.accept()));
    if (link.valid()) strangers_.push_back(std::move(link));
    if (strangers_.size() > kMostStrangers) {
      send_verdict(std::move(strangers_.front()), {kComeAgain, "rank 0 has too many connections"});
      strangers_.erase(strangers_.begin());
    }
    return absl::OkStatus();
  }

  // Makes `link` a guest, or closes it if it is not of this job.
  absl::Status greet(LocalSocket& link) {
    Hello hello;
    absl::StatusOr<std::vector<FileDescriptor>> heap =
        link.receive(&hello, sizeof(hello), deadline_);
    const bool invited = hello.secret == invitation_.secret;
    if (invited && absl::IsResourceExhausted(heap.status()))
      return cannot_start(hub_rank_, heap.status());
    if (invited && heap.ok()) FUNCOL_RETURN_IF_ERROR(hello.outcome.status());
    if (!invited || !heap.ok() || heap->size() != 1) {
      send_verdict(std::move(link),
                   absl::PermissionDeniedError("rank 0 did not invite this process"));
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
    FUNCOL_ASSIGN_OR_RETURN(
        heaps_[hello.rank],
        own_step(hub_rank_, PeerHeaps::instance().open(std::move(heap->front()))));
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
      FUNCOL_RETURN_IF_ERROR(
          send_reply(guests_[rank], hub_rank_, self_.world_rank(rank), reply, batch, deadline_));
      FUNCOL_RETURN_IF_ERROR(
          receive_reply(guests_[rank], hub_rank_, self_.world_rank(rank), reply, deadline_)
              .status());
    }
    return absl::OkStatus();
  }

  Attendee self_;
  // In the world, for messages.
  int hub_rank_;
  Deadline deadline_;
  Invitation invitation_;
  LocalSocket listener_;
  bool invited_ = false;
  // Connections that have not said hello.
  std::vector<LocalSocket> strangers_;
  std::vector<LocalSocket> guests_;
  Heaps heaps_;
};

absl::StatusOr<Invitation> read_invitation(const std::string& words) {
  std::istringstream parser(words);
  parser.imbue(std::locale::classic());
  if (words.starts_with(kFailedMark)) {
    std::string message;
    int code = 0;
    if (parser >> message >> code >> std::ws && std::getline(parser, message, '\0') && code != 0) {
      return absl::Status(static_cast<absl::StatusCode>(code), message);
    }
  } else if (Invitation invitation{.layout = 0};
             parser >> invitation.version >> invitation.socket >> invitation.secret) {
    parser >> invitation.layout;
    return invitation;
  }
  return absl::FailedPreconditionError(
      "the store holds no invitation that this version of funcol can read");
}

absl::Status check_build(const Invitation& invitation) {
  if (invitation.version == kProtocolVersion && invitation.layout == kLayout) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      text("it runs another build of funcol (protocol ", kProtocolVersion, ", layout ", kLayout,
           ") than rank 0 (protocol ", invitation.version, ", layout ", invitation.layout, ")"));
}

// One rank other than 0.
class Guest {
 public:
  Guest(const Attendee& self, const Deadline& deadline, const Invitation& invitation)
      : self_(self),
        own_rank_(self.world_rank(self.rank)),
        hub_rank_(self.world_rank(0)),
        own_deadline_(deadline),
        deadline_(deadline.remaining() + kGrace),
        invitation_(invitation) {}

  absl::StatusOr<std::unique_ptr<Host>> attend() {
    FUNCOL_RETURN_IF_ERROR(say_hello());
    absl::StatusOr<std::unique_ptr<Host>> host = receive_heaps();
    // If rank 0 has given up, its reason is still to be read.
    Reply reply{.outcome = Outcome::of(host.status())};
    send_reply(link_, own_rank_, hub_rank_, reply, {}, deadline_).IgnoreError();
    if (host.ok()) {
      FUNCOL_RETURN_IF_ERROR(receive_reply(link_, own_rank_, hub_rank_, reply, deadline_).status());
    }
    return host;
  }

 private:
  absl::Status connect() {
    absl::StatusOr<LocalSocket> link =
        LocalSocket::connect(invitation_.socket_name(), own_deadline_);
    if (absl::IsUnavailable(link.status())) {
      return with_context(
          link.status(),
          text("rank ", hub_rank_, " has gone, or is on another host or in another network ",
               "namespace, so rank ", own_rank_, " cannot share memory with it"));
    }
    FUNCOL_ASSIGN_OR_RETURN(link_, own_step(own_rank_, std::move(link)));
    return absl::OkStatus();
  }

  absl::Status prepare() {
    FUNCOL_RETURN_IF_ERROR(check_build(invitation_));
    FUNCOL_RETURN_IF_ERROR(self_.objection);
    FUNCOL_ASSIGN_OR_RETURN(own_heap_, SharedHeap::instance().file());
    return absl::OkStatus();
  }

  absl::Status say_hello() {
    // First, so that rank 0 can be told if the rest fails.
    const absl::Status connected = connect();
    const absl::Status prepared = cannot_start(own_rank_, prepare());
    if (!connected.ok()) return prepared.ok() ? connected : prepared;
    const Hello hello{invitation_.secret, absl::ToInt64Milliseconds(own_deadline_.remaining()),
                      self_.rank, self_.size, Outcome::of(prepared)};
    std::vector<int> heap;
    if (prepared.ok()) heap.push_back(own_heap_->descriptor());
    const absl::Status sent = link_.send(&hello, sizeof(hello), heap, own_deadline_);
    FUNCOL_RETURN_IF_ERROR(prepared);
    // If rank 0 has hung up, its reason is still to be read.
    return absl::IsUnavailable(sent) ? absl::OkStatus() : cannot_start(own_rank_, sent);
  }

  absl::StatusOr<std::unique_ptr<Host>> receive_heaps() {
    Heaps heaps;
    while (true) {
      Reply reply;
      FUNCOL_ASSIGN_OR_RETURN(std::vector<FileDescriptor> batch,
                              receive_reply(link_, own_rank_, hub_rank_, reply, deadline_));
      for (FileDescriptor& descriptor : batch) {
        FUNCOL_ASSIGN_OR_RETURN(
            heaps.emplace_back(),
            own_step(own_rank_, PeerHeaps::instance().open(std::move(descriptor))));
      }
      if (heaps.size() >= static_cast<size_t>(self_.size)) {
        return own_step(own_rank_, Host::attach(self_.rank, own_rank_, std::move(heaps),
                                                reply.board, self_.timeout));
      }
      // If rank 0 has hung up, its reason is still to be read.
      const absl::Status sent = send_reply(link_, own_rank_, hub_rank_, {}, {}, deadline_);
      if (!absl::IsUnavailable(sent)) FUNCOL_RETURN_IF_ERROR(sent);
    }
  }

  Attendee self_;
  // In the world, for messages.
  int own_rank_;
  int hub_rank_;
  Deadline own_deadline_;
  Deadline deadline_;
  Invitation invitation_;
  LocalSocket link_;
  std::shared_ptr<HeapFile> own_heap_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Host>> rendezvous(const Attendee& self, const Deadline& deadline,
                                                 PassInvitation pass) {
  // A start-up that fails closes the heaps that it had opened.
  const absl::Cleanup close_unused = [] { PeerHeaps::instance().check_all(); };
  if (self.rank == 0) return Hub(self, deadline).run(pass);
  FUNCOL_ASSIGN_OR_RETURN(const std::string words, pass(""));
  FUNCOL_ASSIGN_OR_RETURN(const Invitation invitation, read_invitation(words));
  while (true) {
    absl::StatusOr<std::unique_ptr<Host>> host = Guest(self, deadline, invitation).attend();
    if (host.status().code() != kComeAgain || deadline.passed()) return host;
  }
}

}  // namespace funcol::detail::shm
