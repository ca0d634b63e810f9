#include "net/provider_sockets.h"

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <mutex>
#include <set>

#include "base/status.h"

namespace funcol::detail::net {
namespace {

constexpr char kDescriptorFolder[] = "/proc/self/fd/";
constexpr size_t kMostUnintroduced = 64;
constexpr absl::Duration kIntroductionLimit = absl::Seconds(5);
// The provider reads a ready socket within a few sweeps, unless it has forgotten the socket.
constexpr int kMostNeglect = 64;

// Held from opening a descriptor until it is marked, so that an unmarked one is the holder's.
std::unique_lock<std::mutex> lock_opening() {
  struct OpeningMutex : std::mutex {};
  return std::unique_lock<std::mutex>(process_local<OpeningMutex>());
}

bool survives_exec(int descriptor) { return fcntl(descriptor, F_GETFD) == 0; }
void close_on_exec(int descriptor) { fcntl(descriptor, F_SETFD, FD_CLOEXEC); }

std::set<int> descriptors_surviving_exec() {
  reserve_standard_streams();
  std::set<int> found;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(kDescriptorFolder, error), end;
       !error && entry != end; entry.increment(error)) {
    int descriptor = 0;
    if (absl::SimpleAtoi(entry->path().filename().c_str(), &descriptor) &&
        survives_exec(descriptor)) {
      found.insert(descriptor);
    }
  }
  return found;
}

// The number that the next descriptor gets, unless another thread opens or closes one first.
absl::StatusOr<int> next_descriptor() {
  const FileDescriptor next = open_probe_descriptor();
  if (!next.valid()) return system_error("cannot open a socket", errno);
  return next.get();
}

// Finds an unmarked socket at `address`, and marks it. Trying `likely` first usually saves listing
// all descriptors.
std::optional<int> mark_socket_at(const SocketAddress& address, int likely) {
  const auto mark = [&](int descriptor) {
    SocketAddress own;
    const bool found = survives_exec(descriptor) &&
                       getsockname(descriptor, own.get(), &own.length) == 0 && own == address;
    if (found) close_on_exec(descriptor);
    return found;
  };
  if (mark(likely)) return likely;
  for (const int descriptor : descriptors_surviving_exec()) {
    if (mark(descriptor)) return descriptor;
  }
  return std::nullopt;
}

bool is_ready(int socket, short events) {
  pollfd request{socket, events, 0};
  return poll(&request, 1, 0) > 0;
}

ino_t inode_of(int descriptor) {
  struct stat status = {};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

}  // namespace

absl::Status open_with_close_on_exec(absl::FunctionRef<absl::Status()> open) {
  const auto lock = lock_opening();
  const std::set<int> before = descriptors_surviving_exec();
  absl::Status outcome = open();
  for (const int descriptor : descriptors_surviving_exec()) {
    if (before.contains(descriptor)) continue;
    // Other kinds of descriptor were opened by the program's own threads.
    std::error_code ignored;
    const std::string kind =
        std::filesystem::read_symlink(text(kDescriptorFolder, descriptor), ignored);
    if (kind.starts_with("socket:") || kind == "anon_inode:[eventpoll]") close_on_exec(descriptor);
  }
  return outcome;
}

absl::StatusOr<int> open_provider_socket(absl::FunctionRef<absl::StatusOr<SocketAddress>()> open) {
  const auto lock = lock_opening();
  FUNCOL_ASSIGN_OR_RETURN(const int likely, next_descriptor());
  FUNCOL_ASSIGN_OR_RETURN(const SocketAddress address, open());
  const std::optional<int> socket = mark_socket_at(address, likely);
  if (!socket) return absl::InternalError(text("cannot find a socket in ", kDescriptorFolder));
  // The program has just closed that stream, and its output must not reach a peer.
  if (*socket <= STDERR_FILENO) return absl::UnavailableError("a socket took a standard stream");
  return *socket;
}

bool is_writable(int socket) { return is_ready(socket, POLLOUT); }

ListeningSocket::ListeningSocket(int socket, const SocketAddress& address)
    : socket_(socket), address_(address), closed_on_fork_(socket) {
  // The provider blocks on a request that stops halfway. Accepted sockets inherit this limit.
  const timeval limit{.tv_sec = 0, .tv_usec = 1000};
  setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
}

void ListeningSocket::watch(absl::FunctionRef<void()> progress) {
  const auto lock = lock_opening();
  const bool called = is_ready(socket_, POLLIN);
  const absl::StatusOr<int> likely = next_descriptor();
  shortage_ = called ? likely.status() : absl::OkStatus();
  progress();
  if (!likely.ok() || (!called && !survives_exec(*likely))) return;
  if (const std::optional<int> socket = mark_socket_at(address_, *likely)) note_accepted(*socket);
}

void ListeningSocket::note_accepted(int socket) {
  accepted_.push_back(
      {socket, inode_of(socket), SocketEnds::of(socket), Deadline(kIntroductionLimit)});
  // The program has just closed that stream, and its output must not reach a peer.
  if (socket <= STDERR_FILENO) accepted_.back().dropped = shutdown(socket, SHUT_RDWR) == 0;
}

std::optional<int> ListeningSocket::claim(const SocketAddress& peer) {
  const auto found = std::ranges::find_if(accepted_, [&](const Accepted& accepted) {
    return accepted.ends && accepted.ends->peer == peer &&
           inode_of(accepted.socket) == accepted.inode;
  });
  if (found == accepted_.end()) return std::nullopt;
  const Accepted claimed = *found;
  accepted_.erase(found);
  return claimed.dropped ? std::nullopt : std::optional(claimed.socket);
}

void ListeningSocket::sweep() {
  std::erase_if(accepted_, [](const Accepted& accepted) {
    return inode_of(accepted.socket) != accepted.inode;
  });
  size_t newer = accepted_.size();
  for (Accepted& accepted : accepted_) {
    // The provider then reads the end of the stream, and closes the socket.
    if (--newer >= kMostUnintroduced || accepted.deadline.passed()) {
      shutdown(accepted.socket, SHUT_RDWR);
      accepted.dropped = true;
    }
    // It forgets to close the socket of a request that stops halfway.
    accepted.neglected = is_ready(accepted.socket, POLLIN) ? accepted.neglected + 1 : 0;
    if (accepted.neglected == kMostNeglect) close(accepted.socket);
  }
}

void ListeningSocket::add_to(std::vector<pollfd>& awaited) const {
  // With no descriptor to spare the listener stays readable, and waiting on it would spin.
  if (shortage_.ok()) awaited.push_back({socket_, POLLIN, 0});
  for (const Accepted& accepted : accepted_) awaited.push_back({accepted.socket, POLLIN, 0});
}

}  // namespace funcol::detail::net
