#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "net/connection.h"
#include "net/data_plane.h"
#include "net/schedule.h"
#include "shm/copy_list.h"
#include "transport/backend.h"

namespace funcol::detail::net {

// Takes the steps of one channel's schedules, on that channel's own connections. So a stalled group
// holds up no other, and closing its connections takes back its buffers.
class Executor {
 public:
  // What the current step waits for.
  struct BlockedOn {
    std::vector<int> ranks;
    // Those of the ranks that cannot have done their part already: they are on this host, or their
    // connection has broken, or it has yet to be made.
    std::vector<int> unfinished;
    // Why a connection has broken, or OK.
    absl::Status broken;
  };

  // `key` and a peer name each of the channel's connections. `local` has this host's ranks, and is
  // null if there is only one.
  Executor(DataPlane& data, uint64_t key, const Topology& topology, std::unique_ptr<Channel> local);
  ~Executor() { stop(); }

  // The schedule stays as it is until it has finished, or until `stop`.
  void start(Schedule& schedule);
  // Takes the first steps that wait for nothing, and begins a local transfer that follows them.
  void begin();
  // As Channel::advance. A local transfer on which the ranks disagree counts as finished.
  TransferState advance();
  const absl::Status& error() const { return error_; }

  // Between schedules, as Connection::peek.
  bool has_message_from(int rank, int64_t capacity);

  const bool& disagreed_locally() const { return disagreed_locally_; }
  size_t steps_taken() const { return next_; }
  BlockedOn blocked_on();

  // After this no memory is touched, and no schedule may start.
  void stop();

 private:
  struct Peer {
    std::unique_ptr<Connection> connection;
    // As of the last look.
    uint64_t events = 0;
    bool active = false;
  };

  Peer& peer(int rank);
  // Each returns kFinished once its step is done.
  TransferState take(const Schedule::Message& message);
  TransferState take(Schedule::Wait wait);
  TransferState take(const Schedule::Copy& copy);
  TransferState take(Schedule::Compute& work);
  TransferState take(Schedule::Local local);
  // Moves the messages on. Returns kFinished if none is left.
  TransferState move_messages();
  absl::Status describe_breakage(int rank, const Connection& connection) const;

  DataPlane& data_;
  uint64_t key_;
  const Topology& topology_;
  std::unique_ptr<Channel> local_;
  std::map<int, Peer> peers_;
  // The peers with unfinished messages.
  std::vector<std::pair<int, Peer*>> active_;

  Schedule* schedule_ = nullptr;
  size_t next_ = 0;
  bool step_begun_ = false;
  bool disagreed_locally_ = false;
  shm::CopyList copies_;
  absl::Status error_;
};

}  // namespace funcol::detail::net
