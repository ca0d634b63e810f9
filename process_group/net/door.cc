#include "net/door.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <utility>

#include "base/status.h"
#include "net/bytes.h"

namespace funcol::detail::net {
namespace {

constexpr size_t kLongestNote = 512;
// A rank whose note is turned away by either limit knocks again.
constexpr size_t kMostVisitors = 64;
constexpr absl::Duration kVisitLimit = absl::Seconds(2);

}  // namespace

absl::StatusOr<std::unique_ptr<Door>> Door::open(const std::string& numeric_address,
                                                 uint64_t world) {
  FUNCOL_ASSIGN_OR_RETURN(Listeners listeners, listen_on(numeric_address, 0));
  FileDescriptor waker = open_descriptor([] { return eventfd(0, EFD_CLOEXEC); });
  if (!waker.valid()) return system_error("eventfd", errno);
  return std::unique_ptr<Door>(
      new Door(std::move(listeners.sockets.front()), listeners.port, std::move(waker), world));
}

Door::Door(FileDescriptor listener, int port, FileDescriptor waker, uint64_t world)
    : listener_(std::move(listener)),
      closed_on_fork_(listener_.get()),
      port_(port),
      waker_(std::move(waker)),
      world_(world) {}

absl::Status Door::knock(const SocketAddress& door, int own_rank, const std::string& wire_address,
                         const Deadline& deadline) const {
  FUNCOL_ASSIGN_OR_RETURN(const FileDescriptor socket, connect_to(door, deadline));
  const std::string note = Writer().put(world_).put(own_rank).bytes() + wire_address;
  // A new connection has room for all of it.
  if (send(socket.get(), note.data(), note.size(), MSG_NOSIGNAL) >= 0) return absl::OkStatus();
  return system_error("send", errno);
}

void Door::answer(absl::Duration limit, Note note) {
  std::vector<pollfd> requests{{waker_.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}};
  for (const Visitor& visitor : visitors_) requests.push_back({visitor.socket.get(), POLLIN, 0});
  const Deadline deadline(limit);
  poll(requests.data(), requests.size(), deadline.poll_milliseconds());

  for (size_t taken = 0; requests[1].revents != 0 && taken < kMostVisitors; ++taken) {
    FileDescriptor socket = open_descriptor(
        [&] { return accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
    if (!socket.valid()) {
      // With no descriptor to spare the listener stays readable, and watching it would spin.
      if (errno == EMFILE || errno == ENFILE)
        poll(requests.data(), 1, deadline.poll_milliseconds());
      break;
    }
    visitors_.push_back({std::move(socket), Deadline(kVisitLimit), {}});
  }
  std::vector<Visitor> staying;
  for (Visitor& visitor : visitors_) {
    if (hear(visitor, note) && !visitor.deadline.passed()) staying.push_back(std::move(visitor));
  }
  if (staying.size() > kMostVisitors) staying.erase(staying.begin(), staying.end() - kMostVisitors);
  visitors_ = std::move(staying);
}

bool Door::hear(Visitor& visitor, Note note) const {
  std::array<char, kLongestNote> bytes;
  ssize_t received = 0;
  while ((received = recv(visitor.socket.get(), bytes.data(), bytes.size(), 0)) > 0) {
    visitor.bytes.append(bytes.data(), received);
    if (visitor.bytes.size() > kLongestNote) return false;
  }
  if (received < 0) return errno == EAGAIN || errno == EINTR;
  Reader reader(visitor.bytes);
  const auto world = reader.get<uint64_t>();
  const int rank = reader.get<int>();
  if (world == world_ && !reader.rest().empty()) note(rank, std::string(reader.rest()));
  return false;
}

void Door::wake() const { eventfd_write(waker_.get(), 1); }

}  // namespace funcol::detail::net
