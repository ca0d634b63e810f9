// The messages between the launcher and its supervisor. The two processes are copies of one program
// joined by a SOCK_SEQPACKET pair, so plain structs travel whole.
#pragma once

#include <sys/socket.h>

#include <cerrno>
#include <optional>

#include "base/deadline.h"
#include "base/local_socket.h"
#include "launch/nodes.h"
#include "launch/running_ranks.h"
#include "launch/supervisor.h"

namespace funcol::tools {

// From the launcher. The first Order starts the ranks, and each later Order has a signal to pass on
// or news of another node.
struct Order {
  NodeShare share = {};
  int signal = 0;
  // A signal from the terminal has already reached everything in the launcher's process group.
  bool from_terminal = false;
  bool other_node_failed = false;
  // A rank that has ended for good, or -1.
  int exited_rank = -1;
};

// From the supervisor.
struct Report {
  enum class Kind {
    // `error_number` says why `rank` did not start: for want of a process, or of the program.
    kCannotSpawn,
    kCannotExecute,
    // A rank ended badly, as `exit` says, before the supervisor began to end the job.
    kRankFailed,
    // Comes just before kRankFailed for the first rank that fails in a job with restarts. `rank` is
    // a rank that had exited already, or -1 if the failed rank has had all of its restarts.
    kNotRestarted,
    // A rank ended as `exit` says, and starts again. Its new pipes, if it has any, come along.
    kRestarting,
    // `rank` is the first of this node's ranks to end for good, well or badly.
    kFirstExit,
    // Ranks that are about to be stopped have saved their flight records, as `records` says.
    kRecordsSaved,
    // The last report is kAllEnded or kSomeWouldNotEnd.
    kAllEnded,
    kSomeWouldNotEnd,
  };

  Kind kind = Kind::kAllEnded;
  int rank = -1;
  int error_number = 0;
  RankExit exit = {};
  // How often the rank has been restarted, including this time.
  int restarts = 0;
  SavedRecords records = {};
};

// Safe in a signal handler. A peer that has gone shows at the next receive.
template <class Message>
void send_message(int socket, const Message& message, int flags = 0) {
  while (send(socket, &message, sizeof message, MSG_NOSIGNAL | flags) < 0 && errno == EINTR) {
  }
}

// Empty once the peer has gone.
template <class Message>
std::optional<Message> receive_message(int socket) {
  Message message;
  const detail::Deadline never(absl::InfiniteDuration());
  if (!detail::receive_packet(socket, &message, sizeof message, never).ok()) return std::nullopt;
  return message;
}

}  // namespace funcol::tools
