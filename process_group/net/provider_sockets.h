// The sockets of libfabric's TCP provider. The provider does not reveal them, leaves them open
// across exec, and keeps a stray connection for ever. funcol finds the sockets to mend that and to
// sleep on them, but never reads or writes them.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <poll.h>

#include <deque>
#include <optional>
#include <vector>

#include "base/deadline.h"
#include "base/fork.h"
#include "base/socket.h"

namespace funcol::detail::net {

// Runs `open`, and has the sockets and epoll instances that it opened close on exec.
absl::Status open_with_close_on_exec(absl::FunctionRef<absl::Status()> open);

// Runs `open`, which opens one socket and returns its address. Returns the socket, which now closes
// on exec.
absl::StatusOr<int> open_provider_socket(absl::FunctionRef<absl::StatusOr<SocketAddress>()> open);

bool is_writable(int socket);

// The provider's listening socket, and the accepted sockets whose peers have yet to say who they
// are. A rank whose socket is dropped from among those connects again.
class ListeningSocket {
 public:
  ListeningSocket(int socket, const SocketAddress& address);

  // Runs `progress`, in which the provider may accept a connection.
  void watch(absl::FunctionRef<void()> progress);
  // Takes the socket of a peer that has introduced itself off the list. Empty if it was dropped.
  std::optional<int> claim(const SocketAddress& peer);
  // Drops strays. Call it once the provider has no more events.
  void sweep();

  // Not OK while a connection is waiting, and this process has no descriptor for it.
  const absl::Status& shortage() const { return shortage_; }
  void add_to(std::vector<pollfd>& awaited) const;

 private:
  struct Accepted {
    int socket;
    // Tells the socket from a later one with its number.
    ino_t inode;
    std::optional<SocketEnds> ends;
    Deadline deadline;
    bool dropped = false;
    // In how many sweeps in a row the provider has left the socket unread.
    int neglected = 0;
  };

  void note_accepted(int socket);

  int socket_;
  SocketAddress address_;
  // Or a child that outlived the rank would go on answering for it.
  ClosedOnFork closed_on_fork_;
  absl::Status shortage_;
  std::deque<Accepted> accepted_;
};

}  // namespace funcol::detail::net
